suites += {
  'cm': {
    'sources': files(
      'connect_test.cpp',
      'fixture.cpp',
    ),
  },
}
