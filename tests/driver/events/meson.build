suites += {'events': {'sources': files('sleep_test.cpp')}}
