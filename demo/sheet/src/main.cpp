// A small spreadsheet. It prints an order, checks its own sums, and exits with 1 on a wrong one.
#include <cstdio>

#include "sheet.h"

namespace {

constexpr char kOrder[] =
    "Part,Count,Price,Total\n"
    "\"Bolt, M4\",120,0.25,=B2*C2\n"
    "\"Hinge 3\"\"\",8,4.5,=B3*C3\n"
    "Panel,3,18,=B4*C4\n"
    "All,=SUM(B2:B4),,=SUM(D2:D4)\n"
    "To pay,,,=D5 - IF(D5 > 100; D5 / 10; 0)\n";

int checks = 0, failures = 0;

void expect(const std::string& what, const std::string& found, const std::string& wanted) {
  ++checks;
  if (found == wanted) return;
  ++failures;
  std::puts((what + " is " + found + ", not " + wanted).c_str());
}

void expect_cell(Sheet& sheet, std::string_view name, const std::string& wanted) {
  Address address = Address::parse(name).value();
  expect(address.name(), sheet.value(address).shown(), wanted);
}

void expect_formula(Sheet& sheet, const std::string& formula, const std::string& wanted) {
  Address scratch = Address::parse("F1").value();
  sheet.enter(scratch, "=" + formula);
  expect(formula, sheet.value(scratch).shown(), wanted);
}

}  // namespace

int main() {
  Table inputs = read_csv(kOrder);
  expect("The order as CSV", write_csv(inputs), kOrder);
  Sheet sheet(inputs);
  std::fputs(aligned(sheet.shown()).c_str(), stdout);

  expect_cell(sheet, "D6", "108");
  sheet.enter(Address::parse("B4").value(), "1");
  expect_cell(sheet, "B5", "129");
  expect_cell(sheet, "D6", "84");

  const std::pair<const char*, const char*> formulas[] = {
      {"2 + 3 * -(4 - 6) / 4", "3.5"},
      {"median(D2:D4) + MAX(C2:C4; 7) + COUNT(A1:D2)", "51"},
      {"A4 & ': ' & AVERAGE(B3:B4)", "Panel: 4.5"},
      {"1 / (B4 - 1)", "#DIV/0"},
      {"A2 + 1", "#VALUE"},
      {"SUM(1; 2", "#SYNTAX"},
      {"F1 + 1", "#CYCLE F1"},
  };
  for (auto [formula, wanted] : formulas) expect_formula(sheet, formula, wanted);

  std::printf("%d of %d checks pass.\n", checks - failures, checks);
  return failures != 0;
}
