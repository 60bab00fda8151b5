# What `meson install` gives, besides the programs.
python = find_program('python3')
public_headers = files(
  run_command(
    'find', meson.project_source_root() / 'include', '-type', 'f', check: true,
  ).stdout().strip().split('\n'),
)
install_subdir('../include/manaq', install_dir: get_option('includedir'))

exports = custom_target(
  output: 'exports.map',
  input: public_headers,
  command: [python, files('../scripts/exports.py'), '@INPUT@'],
  capture: true,
)
# Before 1.0, each minor release may change the classes' layout.
release = meson.project_version().split('.')
soversion = release[0] == '0' ? '0.' + release[1] : release[0]
shared = shared_library(
  'manaq',
  link_whole: libmanaq,
  link_args: ['-Wl,--version-script=' + exports.full_path(), '-Wl,-Bsymbolic-functions'],
  link_depends: exports,
  dependencies: libraries,
  version: meson.project_version(),
  soversion: soversion,
  install: true,
)
installed = [shared, libmanaq, manaq_verbs]

pkgconfig = import('pkgconfig')
pkgconfig.generate(
  name: 'manaq',
  description: 'A poll-mode RDMA driver for MANA',
  libraries: ['-L${libdir}', '-lmanaq'],
  requires: 'libibverbs',
)
# With these as its private requirements, the file above would fail without their -dev packages.
pkgconfig.generate(
  name: 'manaq-static',
  description: 'A poll-mode RDMA driver for MANA, linked statically',
  # A C compiler does not link the last two by itself.
  libraries: ['${libdir}/libmanaq.a', '-lstdc++', '-lm'],
  requires: [
    'libibverbs', 'libdpdk', 'fmt', 'spdlog', 'libisal', 'tomlplusplus', 'liburing', 'uuid', 'libcrypto',
  ],
)

help2man = find_program('help2man', required: false)
foreach name, summary : {
  'cli': 'a shell for RDMA queue pairs and their traffic',
  'nvmf': 'an NVMe over Fabrics target and initiator',
  'perf': 'measure RDMA latency and bandwidth',
  'run': 'run an unmodified verbs program on manaq',
  'smc': 'byte streams over SMC-R',
  'softnic': 'serve a software MANA adapter over vfio-user',
}
  program = get_variable('manaq_' + name)
  installed += program
  if help2man.found() and meson.can_run_host_binaries()
    installed += custom_target(
      output: 'manaq-@0@.1'.format(name),
      command: [help2man, '--no-info', '--name', summary, '--output', '@OUTPUT@', program],
      install: true,
      install_dir: get_option('mandir') / 'man1',
    )
  endif
endforeach
install_man('manaq.7')
install_data('manaq-nvmf.service', install_dir: get_option('prefix') / 'lib/systemd/system')

manual = get_option('datadir') / 'doc/manaq'
install_data('../README.md', '../CHANGELOG.md', '../CONTRIBUTING.md', '../LICENSE', install_dir: manual)
foreach folder : ['config', 'docs', 'examples']
  install_subdir('..' / folder, install_dir: manual, exclude_files: 'meson.build')
endforeach
