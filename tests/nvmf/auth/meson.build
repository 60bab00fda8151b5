transcripts = custom_target(
  output: 'transcripts.txt',
  command: [python, files('transcripts.py')],
  capture: true,
)

suites += {
  'auth': {
    'sources': files('protocol_test.cpp', 'secret_test.cpp', 'transcripts_test.cpp'),
    'depends': [transcripts],
  },
}
