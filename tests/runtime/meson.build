suites += {
  'runtime': {
    'sources': files(
      'eal_test.cpp',
    ),
  },
}
