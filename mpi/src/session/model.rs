//! Which session a communicator or a group stems from.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock, Mutex};

use ringbell_collectives::Group;
use ringbell_transport::Endpoint;

use crate::abi::*;
use crate::p2p::Attachment;

/// What the communicators of one session share, or those of the world model.
#[derive(Default)]
pub(crate) struct Model {
    pub(crate) attachment: Attachment,
    /// Each send that nobody waits for holds a clone.
    detached_sends: Arc<()>,
}

/// By the bits of a group's handle. Other groups are of the world model.
static GROUPS: Mutex<BTreeMap<usize, Arc<Model>>> = Mutex::new(BTreeMap::new());

impl Model {
    pub(crate) fn world() -> Arc<Self> {
        static WORLD: LazyLock<Arc<Model>> = LazyLock::new(Arc::default);
        WORLD.clone()
    }

    pub(crate) fn is_session(&self) -> bool {
        !std::ptr::eq(self, &*Self::world())
    }

    /// For a send that nobody waits for, to keep until it is complete.
    pub(crate) fn count_send(&self) -> Arc<()> {
        self.detached_sends.clone()
    }

    /// Waits for buffered sends, and for those whose requests were freed.
    pub(crate) fn complete_sends(&self, endpoint: &Endpoint) {
        endpoint.wait_until(|worker| {
            worker.name_wait(|| "finalize");
            (Arc::strong_count(&self.detached_sends) == 1).then_some(())
        });
    }
}

impl Handle<Group> {
    pub(crate) fn model(self) -> Arc<Model> {
        GROUPS.lock().unwrap().get(&self.bits()).cloned().unwrap_or_else(Model::world)
    }

    /// Records where a new group stems from.
    pub(crate) fn within(self, model: &Arc<Model>) -> Self {
        if !self.is_predefined() && model.is_session() {
            GROUPS.lock().unwrap().insert(self.bits(), model.clone());
        }
        self
    }

    /// For a group that is being freed.
    pub(crate) fn forget_model(self) {
        GROUPS.lock().unwrap().remove(&self.bits());
    }
}
