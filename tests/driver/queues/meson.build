suites += {
  'queues': {
    'sources': files(
      'completion_test.cpp',
      'failure_test.cpp',
      'posting_test.cpp',
      'routes_test.cpp',
    ),
  },
}
