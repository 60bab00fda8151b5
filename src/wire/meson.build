sources += [['softnic_data_path', files(
  'header_template.cpp',
  'icrc.cpp',
  'icrc_changes.cpp',
  'icrc_x86.cpp',
)]]
