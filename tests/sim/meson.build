suites += {
  'sim': {
    'sources': files(
      'cancel_test.cpp',
      'group_test.cpp',
      'inbox_test.cpp',
      'keep_alive_test.cpp',
      'simulation_test.cpp',
      'store_test.cpp',
    ),
    'cpp_args': ['-DMANAQ_FAST_BUILD=@0@'.format(fast_build)],
    'depends': [examples['replicated_store'], examples['simulated_store']],
  },
}
