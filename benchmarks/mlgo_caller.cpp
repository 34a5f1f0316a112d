// Asks a model from aot_compile_cpu through the runner of LLVM's release mode.
// Arguments: feature names. Input: rows of int64. Output: a byte for each row.

#include "InlinerSizeModel.h"
#include "llvm/Analysis/ReleaseModeModelRunner.h"
#include "llvm/IR/LLVMContext.h"

#include <cstdio>
#include <vector>

int main(int argc, char **argv) {
  std::vector<llvm::TensorSpec> features;
  for (int i = 1; i < argc; ++i)
    features.push_back(llvm::TensorSpec::createSpec<int64_t>(argv[i], {1}));

  llvm::LLVMContext context;
  using Runner = llvm::ReleaseModeModelRunner<llvm::InlinerSizeModel>;
  Runner runner(context, features, "inlining_decision");

  std::vector<int64_t> row(features.size());
  while (std::fread(row.data(), 8, row.size(), stdin) == row.size()) {
    for (size_t i = 0; i < row.size(); ++i)
      *runner.getTensor<int64_t>(i) = row[i];
    std::putchar(static_cast<int>(runner.evaluate<int64_t>()));
  }
}
