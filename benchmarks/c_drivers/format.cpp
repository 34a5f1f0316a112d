#include <fmt/os.h>

int main(int count, char** words) {
  auto file = fmt::output_file(fmt::format("{}.txt", words[0]));
  file.print("{:>8} words, {:.2f} a line\n", count, count / 3.0);
}
