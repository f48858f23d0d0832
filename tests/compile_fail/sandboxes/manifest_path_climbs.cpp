// expect: path_holds_dot_dot_write_it_from
// expect: repo/../../x
#include <paddock/sandbox/manifest.hpp>

int main() { const paddock::Manifest manifest{paddock::local_dir("repo/../../x", "project")}; }
