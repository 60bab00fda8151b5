mesh = executable(
  'mesh',
  files('main.cpp', 'member.cpp'),
  include_directories: include_directories('..'),
  dependencies: [manaq, fmt],
  override_options: ['optimization=' + (fast_build ? '1' : '0'), 'debug=false'],
  build_by_default: false,
)
