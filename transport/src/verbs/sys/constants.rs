//! Enumerations and flags.

pub const IBV_FORK_DISABLED: u32 = 0;

pub const IBV_GID_TYPE_ROCE_V1: u32 = 1;
pub const IBV_GID_TYPE_ROCE_V2: u32 = 2;

pub mod ibv_transport_type {
    pub const IBV_TRANSPORT_IB: i32 = 0;
}

pub mod ibv_port_state {
    pub const IBV_PORT_ACTIVE: u32 = 4;
}

pub mod ibv_atomic_cap {
    pub const IBV_ATOMIC_NONE: u32 = 0;
}

pub mod ibv_qp_type {
    pub const IBV_QPT_RC: u32 = 2;
}

pub mod ibv_qp_state {
    pub const IBV_QPS_INIT: u32 = 1;
    pub const IBV_QPS_RTR: u32 = 2;
    pub const IBV_QPS_RTS: u32 = 3;
}

pub mod ibv_wr_opcode {
    pub const IBV_WR_RDMA_WRITE: u32 = 0;
    pub const IBV_WR_RDMA_WRITE_WITH_IMM: u32 = 1;
    pub const IBV_WR_RDMA_READ: u32 = 4;
    pub const IBV_WR_ATOMIC_CMP_AND_SWP: u32 = 5;
    pub const IBV_WR_ATOMIC_FETCH_AND_ADD: u32 = 6;
}

pub mod ibv_wc_status {
    pub const IBV_WC_SUCCESS: u32 = 0;
    pub const IBV_WC_LOC_PROT_ERR: u32 = 4;
    pub const IBV_WC_WR_FLUSH_ERR: u32 = 5;
    pub const IBV_WC_REM_ACCESS_ERR: u32 = 10;
    pub const IBV_WC_RETRY_EXC_ERR: u32 = 12;
}

#[repr(u32)]
pub enum ibv_event_type {
    IBV_EVENT_CQ_ERR = 0,
    IBV_EVENT_QP_FATAL = 1,
    IBV_EVENT_QP_REQ_ERR = 2,
    IBV_EVENT_QP_ACCESS_ERR = 3,
    IBV_EVENT_DEVICE_FATAL = 8,
    IBV_EVENT_PORT_ACTIVE = 9,
    IBV_EVENT_PORT_ERR = 10,
    IBV_EVENT_LID_CHANGE = 11,
    IBV_EVENT_PKEY_CHANGE = 12,
    IBV_EVENT_GID_CHANGE = 18,
}

pub struct ibv_access_flags(pub u32);

impl ibv_access_flags {
    pub const IBV_ACCESS_LOCAL_WRITE: Self = Self(1);
    pub const IBV_ACCESS_REMOTE_WRITE: Self = Self(1 << 1);
    pub const IBV_ACCESS_REMOTE_READ: Self = Self(1 << 2);
    pub const IBV_ACCESS_REMOTE_ATOMIC: Self = Self(1 << 3);
    pub const IBV_ACCESS_RELAXED_ORDERING: Self = Self(1 << 20);
}

pub struct ibv_send_flags(pub u32);

impl ibv_send_flags {
    pub const IBV_SEND_SIGNALED: Self = Self(1 << 1);
    pub const IBV_SEND_INLINE: Self = Self(1 << 3);
}

pub struct ibv_qp_attr_mask(pub u32);

impl ibv_qp_attr_mask {
    pub const IBV_QP_STATE: Self = Self(1);
    pub const IBV_QP_ACCESS_FLAGS: Self = Self(1 << 3);
    pub const IBV_QP_PKEY_INDEX: Self = Self(1 << 4);
    pub const IBV_QP_PORT: Self = Self(1 << 5);
    pub const IBV_QP_AV: Self = Self(1 << 7);
    pub const IBV_QP_PATH_MTU: Self = Self(1 << 8);
    pub const IBV_QP_TIMEOUT: Self = Self(1 << 9);
    pub const IBV_QP_RETRY_CNT: Self = Self(1 << 10);
    pub const IBV_QP_RNR_RETRY: Self = Self(1 << 11);
    pub const IBV_QP_RQ_PSN: Self = Self(1 << 12);
    pub const IBV_QP_MAX_QP_RD_ATOMIC: Self = Self(1 << 13);
    pub const IBV_QP_MIN_RNR_TIMER: Self = Self(1 << 15);
    pub const IBV_QP_SQ_PSN: Self = Self(1 << 16);
    pub const IBV_QP_MAX_DEST_RD_ATOMIC: Self = Self(1 << 17);
    pub const IBV_QP_DEST_QPN: Self = Self(1 << 20);
}
