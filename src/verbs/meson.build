rdmacm = dependency('librdmacm', include_type: 'system')

verbs_layer = static_library(
  'verbs',
  files(
    'address_handle.cpp',
    'buffers.cpp',
    'calls.cpp',
    'channel.cpp',
    'cm/addresses.cpp',
    'cm/connections.cpp',
    'cm/endpoints.cpp',
    'cm/events.cpp',
    'cm/id.cpp',
    'cm/switchboard.cpp',
    'completion_queue.cpp',
    'context.cpp',
    'extended_polling.cpp',
    'extended_posting.cpp',
    'lacking.cpp',
    'memory.cpp',
    'posting.cpp',
    'queries.cpp',
    'queue_pair.cpp',
    'settings.cpp',
    'stack.cpp',
  ),
  cpp_args: '-fno-semantic-interposition',
  dependencies: [manaq_internals, rdmacm],
)

# What manaq-run preloads.
manaq_verbs = shared_library(
  'manaq-verbs',
  'disguise.cpp',
  link_whole: verbs_layer,
  link_args: [
    '-Wl,--version-script=' + meson.current_source_dir() / 'exports.map',
    '-Wl,-Bsymbolic-functions',
  ],
  link_depends: 'exports.map',
  dependencies: [manaq_internals, dependency('dl')],
  install: true,
)
