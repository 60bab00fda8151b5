sources += files(
  'address_allocator.cpp',
  'pages.cpp',
)
subdir('vfio')
