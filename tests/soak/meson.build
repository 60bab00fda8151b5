executable(
  'soak_peer',
  files('peer.cpp'),
  include_directories: include_directories('..'),
  dependencies: manaq_internals,
  override_options: ['optimization=1'],
  build_by_default: false,
)
