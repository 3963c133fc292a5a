//! Categories: one for each topic of the settings, and one for the counters.

use std::ops::Range;
use std::sync::LazyLock;

use ringbell_transport::{Counters, Setting};

use super::{Reply, give_count, give_index, give_text, nth};
use crate::abi::*;
use crate::error::Result;

struct Category {
    name: &'static str,
    description: String,
    cvars: Range<usize>,
    pvars: Range<usize>,
}

static CATEGORIES: LazyLock<Vec<Category>> = LazyLock::new(|| {
    let (all, mut end) = (Vec::from_iter(Setting::all()), 0);
    let topics = all.chunk_by(|a, b| a.topic == b.topic).map(|settings| {
        let (name, start) = (settings[0].topic, end);
        end += settings.len();
        let description = format!("Settings: {}.", name.to_lowercase());
        Category { name, description, cvars: start..end, pvars: 0..0 }
    });
    let (description, pvars) = ("What this rank has done.".into(), 0..Counters::NAMES.len());
    topics.chain([Category { name: "Counters", description, cvars: 0..0, pvars }]).collect()
});

fn category(index: c_int) -> Result<&'static Category> {
    nth(&*CATEGORIES, "category", index)
}

fn give_members(members: Range<usize>, len: c_int, indices: ArrayMut<c_int>) -> Reply {
    Ok(indices.fill(members.take(len.count()?).map(narrow))?)
}

export!(
    fn MPI_T_category_get_num(num_cat: Out<c_int>) -> Reply {
        give_count(CATEGORIES.len(), num_cat)
    }

    fn MPI_T_category_changed(update_number: Out<c_int>) -> Reply {
        give_count(0, update_number)
    }

    fn MPI_T_category_get_index(name: Text, cat_index: Out<c_int>) -> Reply {
        give_index(CATEGORIES.iter().map(|category| category.name), name, cat_index)
    }

    fn MPI_T_category_get_info(
        cat_index: c_int,
        name: ArrayMut<c_char>,
        name_len: OptionalOut<c_int>,
        desc: ArrayMut<c_char>,
        desc_len: OptionalOut<c_int>,
        num_cvars: OptionalOut<c_int>,
        num_pvars: OptionalOut<c_int>,
        num_categories: OptionalOut<c_int>,
    ) -> Reply {
        let category = category(cat_index)?;
        num_cvars.set(narrow(category.cvars.len()));
        num_pvars.set(narrow(category.pvars.len()));
        num_categories.set(0);
        give_text(category.name, name, name_len)?;
        Ok(give_text(&category.description, desc, desc_len)?)
    }

    fn MPI_T_category_get_num_events(cat_index: c_int, num_events: Out<c_int>) -> Reply {
        Ok(category(cat_index).map(|_| num_events.set(0))?)
    }

    fn MPI_T_category_get_cvars(cat_index: c_int, len: c_int, indices: ArrayMut<c_int>) -> Reply {
        give_members(category(cat_index)?.cvars.clone(), len, indices)
    }

    fn MPI_T_category_get_pvars(cat_index: c_int, len: c_int, indices: ArrayMut<c_int>) -> Reply {
        give_members(category(cat_index)?.pvars.clone(), len, indices)
    }

    fn MPI_T_category_get_events(cat_index: c_int, len: c_int, indices: ArrayMut<c_int>) -> Reply {
        give_members(category(cat_index).map(|_| 0..0)?, len, indices)
    }

    fn MPI_T_category_get_categories(
        cat_index: c_int,
        len: c_int,
        indices: ArrayMut<c_int>,
    ) -> Reply {
        give_members(category(cat_index).map(|_| 0..0)?, len, indices)
    }
);
