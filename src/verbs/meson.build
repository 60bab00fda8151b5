rdmacm = dependency('librdmacm', include_type: 'system')

verbs_layer = static_library(
  'verbs',
  files(
    'address_handle.cpp',
    'buffers.cpp',
    'calls.cpp',
    'channel.cpp',
    'cm/addresses.cpp',
    'cm/binding.cpp',
    'cm/connections.cpp',
    'cm/endpoints.cpp',
    'cm/events.cpp',
    'cm/id.cpp',
    'cm/multicast.cpp',
    'cm/resolving.cpp',
    'cm/ucma_bridge.cpp',
    'completion_queue.cpp',
    'context.cpp',
    'extended_polling.cpp',
    'extended_posting.cpp',
    'injection.cpp',
    'libc.cpp',
    'lock.cpp',
    'memory.cpp',
    'native_cqs.cpp',
    'pinning/pins.cpp',
    'pinning/region_index.cpp',
    'posting.cpp',
    'queries.cpp',
    'queue_pair.cpp',
    'settings.cpp',
    'shard.cpp',
    'shared_receive_queue.cpp',
    'stack.cpp',
    'unsupported.cpp',
  ),
  cpp_args: '-fno-semantic-interposition',
  dependencies: [manaq_internals, rdmacm, dependency('dl')],
)

# What manaq-run preloads.
manaq_verbs = shared_library(
  'manaq-verbs',
  'discovery/attributes.cpp',
  'discovery/interface_hooks.cpp',
  'discovery/loader_hooks.cpp',
  'discovery/path_hooks.cpp',
  'discovery/redirection.cpp',
  'discovery/tree.cpp',
  'own_threads.cpp',
  'pinning/file_hooks.cpp',
  'pinning/heap_hooks.cpp',
  'pinning/mapping_hooks.cpp',
  'pinning/mappings.cpp',
  'pinning/thread_hooks.cpp',
  'sanitizer_options.cpp',
  link_whole: verbs_layer,
  link_args: [
    '-Wl,--version-script=' + meson.current_source_dir() / 'exports.map',
    '-Wl,-Bsymbolic-functions',
    # A block from the program's own `malloc` must go back to its `free`, not to ours.
    '-Wl,--export-dynamic-symbol=free,--export-dynamic-symbol=realloc',
    # A handle of ours stands for one of either, so it must have what we leave to them.
    '-Wl,--push-state,--no-as-needed,-libverbs,-lrdmacm,--pop-state',
  ],
  link_depends: 'exports.map',
  dependencies: [manaq_internals, rdmacm, dependency('dl')],
  install: true,
)

# manaq-run looks for it beside the library.
configure_file(
  input: 'libmanaq-verbs.supp',
  output: 'libmanaq-verbs.supp',
  configuration: {'LIBRARY': 'libmanaq-verbs.so'},
  install_dir: get_option('libdir'),
)
