#include "verbs/shared_receive_queue.hpp"

#include <array>

#include "verbs/receive_lists.hpp"

namespace manaq::verbs {
namespace {

constexpr const char* kCreateSrq = "create a shared receive queue";

ibv_srq* create_srq(ibv_context* context, ibv_srq_init_attr_ex* wanted) {
  return null_on_error([&] {
    Context& owner = Context::of(context, Verb::create_srq);
    require_support((wanted->comp_mask & ~(IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD)) == 0 &&
                        ((wanted->comp_mask & IBV_SRQ_INIT_ATTR_TYPE) == 0 ||
                         wanted->srq_type == IBV_SRQT_BASIC),
                    kCreateSrq, "XRC and tag matching");
    require((wanted->comp_mask & IBV_SRQ_INIT_ATTR_PD) != 0 && wanted->pd != nullptr &&
                wanted->pd->context == context,
            kCreateSrq, "it needs a PD of the same context");
    require(wanted->attr.max_wr != 0, kCreateSrq, "max_wr is 0");
    Srq* srq = owner.make<Srq>(*wanted);
    wanted->attr.max_wr = srq->native().options().max_wr;
    wanted->attr.max_sge = srq->native().options().max_sge;
    return srq;
  });
}

}  // namespace

Srq::Srq(Context& owner, const ibv_srq_init_attr_ex& wanted)
    : ibv_srq{},
      owner_(owner),
      domain_use_(Pd::of(wanted.pd).use()),
      group_(owner.stack().shards()),
      shard_(owner.stack().shards().join(std::array{&group_})) {
  context = &owner.context;
  srq_context = wanted.srq_context;
  pd = wanted.pd;
  native_.emplace(Pd::of(pd).native, shard_.context(),
                  SharedReceiveQueueOptions{wanted.attr.max_wr, wanted.attr.max_sge});
  owner.watch(source(), {.srq = this}, unacked_);
}

Srq::~Srq() { owner_.unwatch(source(), unacked_); }

void Srq::end_events() {
  owner_.unwatch(source(), unacked_);
  unacked_.await_all();
}

int Srq::post(ibv_recv_wr* next, ibv_recv_wr** bad) noexcept {
  return post_receives(*this, Verb::post_srq_recv, shard_, *native_, next, bad);
}

void Srq::modify(const ibv_srq_attr& attributes, unsigned mask) {
  constexpr const char* kAction = "modify a shared receive queue";
  require((mask & ~unsigned{IBV_SRQ_LIMIT}) == 0, kAction,
          "only its limit can change: the device lacks IBV_DEVICE_SRQ_RESIZE");
  const std::scoped_lock lock(shard_);
  if (mask != 0) native_->set_limit(attributes.srq_limit);
}

ibv_srq_attr Srq::query() {
  const std::scoped_lock lock(shard_);
  return {native_->options().max_wr, native_->options().max_sge, native_->limit()};
}

void install_shared_receives(verbs_context& table) noexcept {
  table.create_srq_ex = create_srq;
  table.context.ops.post_srq_recv = [](ibv_srq* srq, ibv_recv_wr* first, ibv_recv_wr** bad) {
    return Srq::of(srq).post(first, bad);
  };
}

extern "C" {

ibv_srq* ibv_create_srq(ibv_pd* pd, ibv_srq_init_attr* srq_init_attr) {
  ibv_srq_init_attr_ex wanted{};
  wanted.srq_context = srq_init_attr->srq_context;
  wanted.attr = srq_init_attr->attr;
  wanted.comp_mask = IBV_SRQ_INIT_ATTR_PD;
  wanted.pd = pd;
  ibv_srq* srq = create_srq(pd->context, &wanted);
  srq_init_attr->attr = wanted.attr;
  return srq;
}

int ibv_modify_srq(ibv_srq* srq, ibv_srq_attr* srq_attr, int srq_attr_mask) {
  return number_on_error([&] { own(Srq::of(srq)).modify(*srq_attr, srq_attr_mask); });
}

int ibv_query_srq(ibv_srq* srq, ibv_srq_attr* srq_attr) {
  return number_on_error([&] { *srq_attr = own(Srq::of(srq)).query(); });
}

int ibv_destroy_srq(ibv_srq* srq) {
  constexpr const char* kAction = "destroy a shared receive queue";
  return number_on_error([&] {
    Context& owner = Context::of(srq->context);
    Srq& queue = Srq::of(srq);
    queue.require_unused(kAction);
    queue.end_events();
    owner.destroy(queue, kAction);
  });
}

}  // extern "C"
}  // namespace manaq::verbs
