sources += [['bus_vfio', files(
  'dma.cpp',
  'group.cpp',
  'iommu_dma.cpp',
  'isolation.cpp',
  'pagemap.cpp',
  'physical_dma.cpp',
  'pins.cpp',
  'survey.cpp',
  'system.cpp',
  'vfio_bus.cpp',
)]]
