sources += [['nvmf_auth', files(
  'controller.cpp',
  'credentials.cpp',
  'crypto.cpp',
  'host.cpp',
  'secret.cpp',
  'transaction.cpp',
)]]
