count_allocations = shared_module(
  'count_allocations',
  'count_allocations.cpp',
  name_prefix: '',
  override_options: ['b_sanitize=none'],
  build_by_default: false,
)

benchmarks = [manaq_perf, manaq_cli, manaq_nvmf, manaq_smc, mesh, count_allocations]
benchmarks += examples['simulated_store']
foreach name : ['growth_bench', 'scale_bench', 'workers_bench']
  benchmarks += executable(
    name,
    name + '.cpp',
    include_directories: include_directories('../..'),
    dependencies: [manaq, fmt],
    build_by_default: false,
  )
endforeach

benchmarks += [
  executable('c_calls', 'c_calls.c', dependencies: manaq, build_by_default: false),
  manaq_run,
  manaq_verbs,
  executable('verbs_threads', 'verbs_threads.cpp', dependencies: [verbs, fmt], build_by_default: false),
]

google_benchmark = dependency('benchmark', include_type: 'system', required: false)
if google_benchmark.found()
  benchmarks += executable(
    'driver_bench',
    'driver_bench.cpp',
    include_directories: include_directories('..'),
    dependencies: [manaq_internals, google_benchmark],
    build_by_default: false,
  )
endif

alias_target('bench', benchmarks)
