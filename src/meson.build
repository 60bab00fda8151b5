# Each folder adds its files to a unit. The adapter's data path is one, so that it can be inlined.
sources = []
subdir('api')
subdir('async')
subdir('async/connections')
subdir('base')
subdir('bus')
subdir('bus/vfio')
subdir('bus/vfio_user')
subdir('capi')
subdir('cm')
subdir('cm/kernel')
subdir('config')
subdir('driver/gdma')
subdir('driver/objects')
subdir('driver/queues')
subdir('driver/uverbs')
subdir('eal')
subdir('net')
subdir('nvmf')
subdir('nvmf/auth')
subdir('nvmf/host')
subdir('nvmf/target')
subdir('sim')
subdir('smcr')
subdir('softnic/device')
subdir('softnic/embedded')
subdir('softnic/engine')
subdir('softnic/link')
subdir('softnic/link/ethdev')
subdir('softnic/link/shm')
subdir('softnic/link/udp')
subdir('softnic/memory')
subdir('softnic/queues')
subdir('softnic/server')
subdir('softnic/transport')
subdir('softnic/transport/rc')
subdir('wire')

units = {}
foreach entry : sources
  units += {entry[0]: units.get(entry[0], []) + entry[1]}
endforeach
# g++ would gather the fields of headers into vectors, whose loads then wait for the stores.
no_gathering = ['-fno-tree-slp-vectorize']
extra_arguments = {'async': no_gathering, 'softnic_data_path': no_gathering}

private_include = include_directories('.')
libraries = [dpdk, verbs, fmt, spdlog, isal, toml, json, uring, uuid, crypto, threads]

parts = []
foreach name, unit : units
  parts += static_library(
    name,
    unit,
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
