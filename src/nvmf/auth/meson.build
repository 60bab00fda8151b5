sources += [['nvmf_auth', files(
  'controller.cpp',
  'crypto.cpp',
  'host.cpp',
  'secret.cpp',
  'transaction.cpp',
)]]
