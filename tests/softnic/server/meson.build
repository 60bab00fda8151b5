suites += {
  'server': {
    'sources': files(
      'driver_test.cpp',
      'host_test.cpp',
      'recovery_test.cpp',
      'served.cpp',
      # Last, since in one unit its `Connection` would hide manaq's from the files after it.
      'protocol_test.cpp',
    ),
    'depends': [manaq_perf, manaq_softnic],
  },
}
