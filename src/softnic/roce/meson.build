sources += files('icrc.cpp', 'icrc_pclmul.cpp')
