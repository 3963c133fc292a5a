//! Our declarations against those that `rdma-sys` generates from the installed header.

#[allow(dead_code)]
#[path = "../../../transport/src/verbs/sys/mod.rs"]
mod ours;

use std::mem::offset_of;

use rdma_sys as theirs;

fn size_of_field<S, F>(_: fn(*const S) -> *const F) -> usize {
    size_of::<F>()
}

/// A field's offset and size.
macro_rules! place {
    ($structure:ty, $field:ident) => {
        (
            offset_of!($structure, $field),
            // SAFETY: the closure is never called.
            size_of_field(|s: *const $structure| unsafe { &raw const (*s).$field }),
        )
    };
}

/// Compares the named fields, and checks that our size is `$relation` theirs.
macro_rules! compare {
    ($relation:tt $($name:ident { $($field:ident)* })*) => {$(
        let (our_size, their_size) = (size_of::<ours::$name>(), size_of::<theirs::$name>());
        let name = stringify!($name);
        assert!(our_size $relation their_size, "{name}: {our_size} against {their_size} bytes");
        assert_eq!(align_of::<ours::$name>(), align_of::<theirs::$name>(), "{name}");
        $(assert_eq!(
            place!(ours::$name, $field),
            place!(theirs::$name, $field),
            "{name}.{}",
            stringify!($field),
        );)*
    )*};
}

#[test]
fn structures_that_we_allocate_are_whole() {
    compare! { ==
        ibv_context_ops { poll_cq req_notify_cq post_send post_recv }
        ibv_device_attr {
            vendor_id max_qp_wr max_sge max_sge_rd max_cqe max_qp_rd_atom max_qp_init_rd_atom
            atomic_cap phys_port_cnt
        }
        ibv_gid { raw }
        ibv_gid_entry { gid gid_type }
        ibv_qp_cap { max_send_wr max_recv_wr max_send_sge max_recv_sge max_inline_data }
        ibv_qp_init_attr { qp_context send_cq recv_cq cap qp_type }
        ibv_global_route { dgid sgid_index hop_limit traffic_class }
        ibv_ah_attr { grh dlid sl is_global port_num }
        ibv_qp_attr {
            qp_state path_mtu rq_psn sq_psn dest_qp_num qp_access_flags ah_attr pkey_index
            max_rd_atomic max_dest_rd_atomic min_rnr_timer port_num timeout retry_cnt rnr_retry
        }
        ibv_sge { addr length lkey }
        rdma_t { remote_addr rkey }
        atomic_t { remote_addr compare_add swap rkey }
        wr_t { rdma atomic }
        ibv_recv_wr { wr_id }
        ibv_send_wr { wr_id next sg_list num_sge opcode send_flags wr }
        ibv_wc { wr_id status vendor_err }
        ibv_async_event_element_t { qp port_num }
        ibv_async_event { element event_type }
    }
    // Ours has the size of newer headers.
    compare! { >=
        ibv_port_attr {
            state active_mtu gid_tbl_len max_msg_sz lid active_width active_speed link_layer flags
        }
    }
}

#[test]
fn structures_that_the_library_allocates_begin_alike() {
    compare! { <=
        ibv_device { transport_type name }
        ibv_context { ops async_fd }
        ibv_mr { lkey rkey }
        ibv_comp_channel { fd }
        ibv_cq { context }
        ibv_qp { context qp_context qp_num }
    }
}

macro_rules! compare_values {
    ($($group:ident { $($name:ident)* })*) => {$($(
        assert_eq!(ours::$group::$name as i64, theirs::$group::$name as i64, stringify!($name));
    )*)*};
}

macro_rules! compare_flags {
    ($($group:ident { $($name:ident)* })*) => {$($(
        assert_eq!(ours::$group::$name.0, theirs::$group::$name.0, stringify!($name));
    )*)*};
}

#[test]
fn constants_are_equal() {
    assert_eq!(ours::IBV_FORK_DISABLED, theirs::IBV_FORK_DISABLED);
    assert_eq!(ours::IBV_GID_TYPE_ROCE_V1, theirs::IBV_GID_TYPE_ROCE_V1);
    assert_eq!(ours::IBV_GID_TYPE_ROCE_V2, theirs::IBV_GID_TYPE_ROCE_V2);
    compare_values! {
        ibv_transport_type { IBV_TRANSPORT_IB }
        ibv_port_state { IBV_PORT_ACTIVE }
        ibv_qp_type { IBV_QPT_RC }
        ibv_qp_state { IBV_QPS_INIT IBV_QPS_RTR IBV_QPS_RTS }
        ibv_atomic_cap { IBV_ATOMIC_NONE }
        ibv_wr_opcode {
            IBV_WR_RDMA_WRITE IBV_WR_RDMA_WRITE_WITH_IMM IBV_WR_RDMA_READ IBV_WR_ATOMIC_CMP_AND_SWP
            IBV_WR_ATOMIC_FETCH_AND_ADD
        }
        ibv_wc_status {
            IBV_WC_SUCCESS IBV_WC_LOC_PROT_ERR IBV_WC_WR_FLUSH_ERR IBV_WC_REM_ACCESS_ERR
            IBV_WC_RETRY_EXC_ERR
        }
        ibv_event_type {
            IBV_EVENT_CQ_ERR IBV_EVENT_QP_FATAL IBV_EVENT_QP_REQ_ERR IBV_EVENT_QP_ACCESS_ERR
            IBV_EVENT_DEVICE_FATAL IBV_EVENT_PORT_ACTIVE IBV_EVENT_PORT_ERR
            IBV_EVENT_LID_CHANGE IBV_EVENT_PKEY_CHANGE IBV_EVENT_GID_CHANGE
        }
    }
    compare_flags! {
        ibv_access_flags {
            IBV_ACCESS_LOCAL_WRITE IBV_ACCESS_REMOTE_WRITE IBV_ACCESS_REMOTE_READ
            IBV_ACCESS_REMOTE_ATOMIC IBV_ACCESS_RELAXED_ORDERING
        }
        ibv_send_flags { IBV_SEND_SIGNALED IBV_SEND_INLINE }
        ibv_qp_attr_mask {
            IBV_QP_STATE IBV_QP_ACCESS_FLAGS IBV_QP_PKEY_INDEX IBV_QP_PORT IBV_QP_AV
            IBV_QP_PATH_MTU IBV_QP_TIMEOUT IBV_QP_RETRY_CNT IBV_QP_RNR_RETRY IBV_QP_RQ_PSN
            IBV_QP_MAX_QP_RD_ATOMIC IBV_QP_MIN_RNR_TIMER IBV_QP_SQ_PSN IBV_QP_MAX_DEST_RD_ATOMIC
            IBV_QP_DEST_QPN
        }
    }
}
