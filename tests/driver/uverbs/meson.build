suites += {
  'kernel': {
    'sources': files('cm_test.cpp', 'commands_test.cpp', 'fake_kernel.cpp', 'survey_test.cpp'),
  },
}
