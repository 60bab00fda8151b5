sources += files('pages.cpp')
