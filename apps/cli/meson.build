cli_parts = declare_dependency(
  link_with: static_library(
    'cli',
    files(
      'machine_info.cpp',
      'self_test/connections.cpp',
      'self_test/loopback.cpp',
      'self_test/runner.cpp',
      'self_test/self_test.cpp',
      'self_test/traffic.cpp',
    ),
    dependencies: app_common,
  ),
  dependencies: app_common,
)

libedit = dependency('libedit', include_type: 'system')
# Only the streams are on the hot path. The rest is compiled for size, which is also quicker.
cli_shell = declare_dependency(
  link_with: [
    static_library(
      'cli_streams',
      files('session/forwarder.cpp', 'session/stream.cpp'),
      dependencies: app_common,
    ),
    static_library(
      'cli_shell',
      files(
        'attach/attach.cpp',
        'attach/device_commands.cpp',
        'attach/metrics.cpp',
        'attach/process.cpp',
        'attach/queue_commands.cpp',
        'attach/telemetry_socket.cpp',
        'commands/completions.cpp',
        'commands/connections.cpp',
        'commands/device.cpp',
        'commands/insight.cpp',
        'commands/inspection.cpp',
        'commands/objects.cpp',
        'commands/requests.cpp',
        'commands/settings.cpp',
        'commands/traffic.cpp',
        'session/connections.cpp',
        'session/forwarding.cpp',
        'session/objects.cpp',
        'session/queue_pairs.cpp',
        'session/session.cpp',
        'session/statistics.cpp',
        'session/workers.cpp',
        'shell/arguments.cpp',
        'shell/grammar.cpp',
        'shell/interpreter.cpp',
        'shell/report.cpp',
        'shell/script.cpp',
        'shell/shell.cpp',
        'shell/terminal.cpp',
        'shell/words.cpp',
      ),
      dependencies: [app_common, libedit],
      override_options: get_option('optimization') == '2' ? ['optimization=s'] : [],
    ),
  ],
  dependencies: [cli_parts, libedit],
)
