// The calls for what manaq lacks. Left undefined, they would reach the system's libraries, which
// would misread our objects. They look at no argument, so they need no declaration of their own,
// and some are newer than the headers that this is built with.
#include <cerrno>

extern "C" {

void* manaq_lacks_object() noexcept {
  errno = EOPNOTSUPP;
  return nullptr;
}

int manaq_lacks_verb() noexcept { return errno = EOPNOTSUPP; }

int manaq_lacks_call() noexcept {
  errno = EOPNOTSUPP;
  return -1;
}

int manaq_lacks_nothing() noexcept { return 0; }

}  // extern "C"

#define MANAQ_LACKS(how, name)                              \
  decltype(manaq_lacks_##how) lacking_##name __asm__(#name) \
      __attribute__((alias("manaq_lacks_" #how)))

// These return null.
MANAQ_LACKS(object, ibv_alloc_dmah);
MANAQ_LACKS(object, ibv_create_comp_cntr);
MANAQ_LACKS(object, ibv_import_device);
MANAQ_LACKS(object, ibv_import_dm);
MANAQ_LACKS(object, ibv_import_mr);
MANAQ_LACKS(object, ibv_import_pd);
MANAQ_LACKS(object, ibv_reg_dmabuf_mr);
MANAQ_LACKS(object, ibv_reg_mr_ex);

// These return the error number.
MANAQ_LACKS(verb, _ibv_query_comp_cntr_caps);
MANAQ_LACKS(verb, ibv_query_port_speed);
MANAQ_LACKS(verb, ibv_resolve_eth_l2_from_gid);

// These return -1.
MANAQ_LACKS(call, ibv_export_buf_dmabuf_fd);
MANAQ_LACKS(call, rdma_query_addrinfo);
MANAQ_LACKS(call, rdma_resolve_addrinfo);
MANAQ_LACKS(call, rdma_write_cm_event);
MANAQ_LACKS(call, rsocket);

// These have nothing to do.
MANAQ_LACKS(nothing, ibv_dofork_range);
MANAQ_LACKS(nothing, ibv_dontfork_range);
MANAQ_LACKS(nothing, ibv_unimport_dm);
MANAQ_LACKS(nothing, ibv_unimport_mr);
MANAQ_LACKS(nothing, ibv_unimport_pd);
