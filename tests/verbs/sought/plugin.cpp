// A library that only its program's RUNPATH leads to.
extern "C" int manaq_plugin_answer() { return 42; }
