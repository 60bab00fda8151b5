suites += {
  'server': {
    'sources': files(
      'driver_test.cpp',
      'host_test.cpp',
      'protocol_test.cpp',
      'recovery_test.cpp',
      'served.cpp',
    ),
    'depends': [manaq_perf, manaq_softnic],
  },
}
