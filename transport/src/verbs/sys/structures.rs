//! Structures. A field that starts with `_` stands for a run of fields that we never touch.

use std::ffi::{c_char, c_int, c_void};

// The library allocates these, so only their leading fields are declared.

#[repr(C)]
pub struct ibv_device {
    _ops: [usize; 2],
    _node_type: c_int,
    pub transport_type: c_int,
    pub name: [c_char; 64],
}

#[repr(C)]
pub struct ibv_context {
    _device: usize,
    pub ops: super::ibv_context_ops,
    _cmd_fd: c_int,
    pub async_fd: c_int,
}

#[repr(C)]
pub struct ibv_pd {
    _context: usize,
}

#[repr(C)]
pub struct ibv_comp_channel {
    _context: usize,
    pub fd: c_int,
}

#[repr(C)]
pub struct ibv_mr {
    _context_to_length: [usize; 4],
    _handle: u32,
    pub lkey: u32,
    pub rkey: u32,
}

#[repr(C)]
pub struct ibv_cq {
    pub context: *mut ibv_context,
}

#[repr(C)]
pub struct ibv_qp {
    pub context: *mut ibv_context,
    pub qp_context: *mut c_void,
    _pd_to_srq: [usize; 4],
    _handle: u32,
    pub qp_num: u32,
}

// We allocate these, so they have their full size.

#[repr(C)]
pub struct ibv_device_attr {
    _fw_ver_to_page_size_cap: [u64; 12],
    pub vendor_id: u32,
    _vendor_part_id_to_max_qp: [u32; 3],
    pub max_qp_wr: c_int,
    _device_cap_flags: u32,
    pub max_sge: c_int,
    pub max_sge_rd: c_int,
    _max_cq: c_int,
    pub max_cqe: c_int,
    _max_mr_to_max_pd: [c_int; 2],
    pub max_qp_rd_atom: c_int,
    _max_ee_rd_atom_to_max_res_rd_atom: [c_int; 2],
    pub max_qp_init_rd_atom: c_int,
    _max_ee_init_rd_atom: c_int,
    pub atomic_cap: u32,
    _max_ee_to_max_srq_sge: [c_int; 14],
    _max_pkeys_to_local_ca_ack_delay: [u8; 3],
    pub phys_port_cnt: u8,
}

/// What the exported `ibv_query_port` takes: an [`ibv_port_attr`], which it fills up to `flags`.
#[repr(C)]
pub struct _compat_ibv_port_attr {
    _opaque: [u8; 0],
}

#[repr(C)]
pub struct ibv_port_attr {
    pub state: u32,
    _max_mtu: u32,
    pub active_mtu: u32,
    pub gid_tbl_len: c_int,
    _port_cap_flags: u32,
    pub max_msg_sz: u32,
    _bad_pkey_cntr_to_pkey_tbl_len: [u16; 5],
    pub lid: u16,
    _sm_lid_to_init_type_reply: [u8; 7],
    pub active_width: u8,
    pub active_speed: u8,
    _phys_state: u8,
    pub link_layer: u8,
    pub flags: u8,
    _port_cap_flags2_to_active_speed_ex: [u32; 2],
}

#[repr(C)]
pub union ibv_gid {
    pub raw: [u8; 16],
    _global: [u64; 2],
}

#[repr(C)]
pub struct ibv_gid_entry {
    pub gid: ibv_gid,
    _gid_index_to_port_num: [u32; 2],
    pub gid_type: u32,
    _ndev_ifindex: u32,
}

#[repr(C)]
pub struct ibv_qp_cap {
    pub max_send_wr: u32,
    pub max_recv_wr: u32,
    pub max_send_sge: u32,
    pub max_recv_sge: u32,
    pub max_inline_data: u32,
}

#[repr(C)]
pub struct ibv_qp_init_attr {
    pub qp_context: *mut c_void,
    pub send_cq: *mut ibv_cq,
    pub recv_cq: *mut ibv_cq,
    _srq: usize,
    pub cap: ibv_qp_cap,
    pub qp_type: u32,
    _sq_sig_all: c_int,
}

#[repr(C)]
pub struct ibv_global_route {
    pub dgid: ibv_gid,
    _flow_label: u32,
    pub sgid_index: u8,
    pub hop_limit: u8,
    pub traffic_class: u8,
}

#[repr(C)]
pub struct ibv_ah_attr {
    pub grh: ibv_global_route,
    pub dlid: u16,
    pub sl: u8,
    _src_path_bits_to_static_rate: [u8; 2],
    pub is_global: u8,
    pub port_num: u8,
}

#[repr(C)]
pub struct ibv_qp_attr {
    pub qp_state: u32,
    _cur_qp_state: u32,
    pub path_mtu: u32,
    _path_mig_state_to_qkey: [u32; 2],
    pub rq_psn: u32,
    pub sq_psn: u32,
    pub dest_qp_num: u32,
    pub qp_access_flags: u32,
    _cap: ibv_qp_cap,
    pub ah_attr: ibv_ah_attr,
    _alt_ah_attr: ibv_ah_attr,
    pub pkey_index: u16,
    _alt_pkey_index_to_sq_draining: [u8; 4],
    pub max_rd_atomic: u8,
    pub max_dest_rd_atomic: u8,
    pub min_rnr_timer: u8,
    pub port_num: u8,
    pub timeout: u8,
    pub retry_cnt: u8,
    pub rnr_retry: u8,
    _alt_port_num_to_alt_timeout: [u8; 2],
    _rate_limit: u32,
}

#[repr(C)]
pub struct ibv_sge {
    pub addr: u64,
    pub length: u32,
    pub lkey: u32,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct rdma_t {
    pub remote_addr: u64,
    pub rkey: u32,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct atomic_t {
    pub remote_addr: u64,
    pub compare_add: u64,
    pub swap: u64,
    pub rkey: u32,
}

#[repr(C)]
pub union wr_t {
    pub rdma: rdma_t,
    pub atomic: atomic_t,
}

#[repr(C)]
pub struct ibv_recv_wr {
    pub wr_id: u64,
    _next_to_num_sge: [usize; 3],
}

#[repr(C)]
pub struct ibv_send_wr {
    pub wr_id: u64,
    pub next: *mut ibv_send_wr,
    pub sg_list: *mut ibv_sge,
    pub num_sge: c_int,
    pub opcode: u32,
    pub send_flags: u32,
    _imm_data: u32,
    pub wr: wr_t,
    _qp_type: u32,
    _bind_mw: [u64; 6],
}

#[repr(C)]
pub struct ibv_wc {
    pub wr_id: u64,
    pub status: u32,
    _opcode: u32,
    pub vendor_err: u32,
    _byte_len_to_dlid_path_bits: [u32; 7],
}

#[repr(C)]
pub union ibv_async_event_element_t {
    pub qp: *mut ibv_qp,
    pub port_num: c_int,
}

#[repr(C)]
pub struct ibv_async_event {
    pub element: ibv_async_event_element_t,
    pub event_type: u32,
}
