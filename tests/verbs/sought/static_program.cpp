// Linked statically, so no loader runs for it.
int main() { return 7; }
