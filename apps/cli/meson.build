cli_parts = declare_dependency(
  link_with: static_library(
    'cli',
    files(
      'facts.cpp',
      'loopback.cpp',
      'runner.cpp',
      'self_test.cpp',
      'traffic.cpp',
    ),
    dependencies: app_common,
  ),
  dependencies: app_common,
)
