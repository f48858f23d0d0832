// expect: path_is_absolute_write_it_relative
// expect: /etc/passwd
#include <paddock/sandbox/manifest.hpp>

int main() { const paddock::Manifest manifest{paddock::file("/etc/passwd", "")}; }
