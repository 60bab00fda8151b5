memif_floor = executable(
  'memif_floor',
  files('bare_memif.cpp', 'memif_floor.cpp'),
  dependencies: [dpdk, fmt, isal],
  build_by_default: false,
)

count_allocations = shared_module(
  'count_allocations',
  'count_allocations.cpp',
  name_prefix: '',
  override_options: ['b_sanitize=none'],
  build_by_default: false,
)

alias_target('bench', manaq_perf, memif_floor, count_allocations)
