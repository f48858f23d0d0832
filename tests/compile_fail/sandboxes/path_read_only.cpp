// expect: path_is_read_only_write_elsewhere
// expect: vendor/lib.py
#include <paddock/sandbox/path_rules.hpp>

int main() {
  constexpr paddock::PathRules rules{paddock::read_only<"vendor">};
  (void)rules.writable("vendor/lib.py");
}
