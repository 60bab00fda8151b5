# A plain verbs program, for what needs the real preload, another profile or two processes.
verbs_preloaded = executable(
  'verbs_preloaded',
  files(
    'fixture.cpp',
    'preloaded/full_cq_test.cpp',
    'preloaded/giving_back_test.cpp',
    'preloaded/injected_test.cpp',
    'preloaded/one_host_test.cpp',
    'preloaded/reopening_test.cpp',
    'preloaded/sudden_end_test.cpp',
  ),
  include_directories: include_directories('..'),
  dependencies: [verbs, rdmacm, dependency('gtest_main', method: 'pkg-config', include_type: 'system')],
  override_options: quick_to_compile,
  build_by_default: false,
)

subdir('sought')

suites += {
  'verbs': {
    'sources': files(
      'cm_test.cpp',
      'events_test.cpp',
      'fixture.cpp',
      'memory_test.cpp',
      'posting_test.cpp',
      'process_test.cpp',
      'threads_test.cpp',
    ),
    'dependencies': [declare_dependency(link_whole: verbs_layer), rdmacm],
  },
  'verbs_programs': {
    'sources': files(
      'programs/checkers_test.cpp',
      'programs/discovery_test.cpp',
      'programs/iser_test.cpp',
      'programs/launcher_test.cpp',
      'programs/middleware_test.cpp',
      'programs/pair.cpp',
      'programs/safety_test.cpp',
      'programs/tools_test.cpp',
    ),
    'cpp_args': [
      '-DMANAQ_RDMA_CORE_LIBDIR="@0@"'.format(rdmacm.get_variable('libdir')),
      '-DMANAQ_SANITIZERS="@0@"'.format(get_option('b_sanitize')),
    ],
    'depends': [manaq_run, manaq_softnic, manaq_verbs, verbs_preloaded] + sought_programs,
  },
}
