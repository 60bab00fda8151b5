suites += {
  'server': {
    'sources': files(
      'driver_test.cpp',
      'protocol_test.cpp',
      'served.cpp',
    ),
    'cpp_args': [
      '-DMANAQ_PERF="@0@"'.format(manaq_perf.full_path()),
      '-DMANAQ_SOFTNIC="@0@"'.format(manaq_softnic.full_path()),
    ],
    'depends': [manaq_perf, manaq_softnic],
  },
}
