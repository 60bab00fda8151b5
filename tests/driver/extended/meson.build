suites += {'extended': {'sources': files('features_test.cpp', 'keys_test.cpp', 'requests_test.cpp')}}
