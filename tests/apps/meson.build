suites += {
  'apps': {
    'sources': files(
      'capture_test.cpp',
      'cli_test.cpp',
      'ends_test.cpp',
      'load_generator_test.cpp',
      'parts_test.cpp',
      'perf.cpp',
      'transfer_test.cpp',
      'usage_test.cpp',
    ),
    'dependencies': [cli_parts, perf_parts],
    'depends': [manaq_cli, manaq_perf],
  },
  # An end that loses its CPU to another test yields, sleeps and is woken, by system calls.
  'costs': {
    'sources': files('cost_test.cpp', 'perf.cpp'),
    'dependencies': [perf_parts],
    'cpp_args': [
      '-DMANAQ_SANITIZERS="@0@"'.format(get_option('b_sanitize')),
    ],
    'depends': [manaq_perf, count_allocations],
    'alone': true,
  },
}
