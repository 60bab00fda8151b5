# The sources of each folder, which are compiled as one unit.
folders = {}
extra_arguments = {}
subdir('base')
subdir('bus')
subdir('cm')
subdir('cm/workers')
subdir('driver')
subdir('net')
subdir('nvmf')
subdir('runtime')
subdir('runtime/workers')
subdir('smcr')
subdir('softnic')

private_include = include_directories('.')
libraries = [dpdk, verbs, fmt, spdlog, isal, toml, json, uring, uuid, threads]

parts = []
foreach name, sources : folders
  parts += static_library(
    name,
    sources,
    cpp_args: [
      '-DMANAQ_VERSION="@0@"'.format(meson.project_version()),
      # Without it, position-independent code inlines no public function.
      '-fno-semantic-interposition',
    ] + extra_arguments.get(name, []),
    include_directories: [public_include, private_include],
    dependencies: libraries,
  )
endforeach
libmanaq = static_library('manaq', link_whole: parts, dependencies: libraries, install: true)

# What a program sees, and what the tests see.
manaq = declare_dependency(
  link_with: libmanaq,
  include_directories: public_include,
  dependencies: [dpdk, verbs],
)
manaq_internals = declare_dependency(
  include_directories: private_include,
  dependencies: [manaq, libraries],
)
