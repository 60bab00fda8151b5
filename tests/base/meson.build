suites += {
  'base': {
    'sources': files(
      'psn_test.cpp',
    ),
  },
}
