// es-inliner's pass plugin, for clang (-fpass-plugin=) and lld (--load-pass-plugin=).

#include "advisors.h"

#include "llvm/Config/llvm-config.h"
#include "llvm/Passes/PassBuilder.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/MemoryBuffer.h"
#if __has_include("llvm/Plugins/PassPlugin.h")
#include "llvm/Plugins/PassPlugin.h"
#else
#include "llvm/Passes/PassPlugin.h"
#endif

#include <cstdio>
#include <cstdlib>
#include <dlfcn.h>
#include <mutex>

// From the file that build.py writes for each policy. All are empty in the plugin for jobs.
extern "C" const char EsSettings[], EsDigest[];
extern "C" const size_t EsSettingsSize;

#if LLVM_VERSION_MAJOR < 22 && defined(__ELF__)
// Later versions lack these variables, and must still load the plugin far enough to be told so.
asm(".weak _ZN4llvm27PluginInlineAdvisorAnalysis17HasBeenRegisteredE");
asm(".weak _ZN4llvm10FeatureMapE");
#endif

namespace es {
namespace {

const Settings &settings() {
  // Never freed: lld exits while its threads may still look.
  static const Settings *Given = [] {
    if (EsSettingsSize)
      return new Settings(Reader({EsSettings, EsSettingsSize}));
    const char *Path = std::getenv("ES_INLINER_PLUGIN_SETTINGS");
    auto File = MemoryBuffer::getFile(Path ? Path : "");
    if (!File)
      report_fatal_error("es-inliner: this plugin holds no policy; make one with es_export", false);
    return new Settings(Reader(File->release()->getBuffer()));
  }();
  return *Given;
}

// LLVM hands an advisor's factory neither of these. ThinLTO builds a pipeline on each thread.
thread_local ModuleAnalysisManager *Analyses;
thread_local bool ForSpeed, MostlyLibrary;

// Counts before any function is dropped, as es_cc and es_eval do. It is an analysis because no base
// class for passes exists in every version: LLVM 24 has no PassInfoMixin, and 22 no successor to
// it.
struct CountLibrary : AnalysisInfoMixin<CountLibrary> {
  static inline AnalysisKey Key;
  struct Result {};
  Result run(Module &M, ModuleAnalysisManager &) {
    MostlyLibrary = isMostlyLibrary(M);
    return {};
  }
};

bool isLeftAlone(const Module &M, const Settings &Given) {
  return (ForSpeed && !Given.AllLevels) || any_of(M, inNamedSection) ||
         (Given.LibraryOnly && !MostlyLibrary) ||
         (Given.SparesC && StringRef(M.getSourceFileName()).ends_with(".c"));
}

// LLVM's advisor takes this from an option alone, and a build that loads the plugin gives none.
void setGrowthLimit(int64_t Limit) {
  static std::once_flag Once;
  std::call_once(Once, [Limit] {
    StringRef Name = "ml-advisor-size-increase-threshold";
    if (cl::Option *Option = cl::getRegisteredOptions().lookup(Name); Option && Limit)
      Option->addOccurrence(0, Name, std::to_string(Limit));
  });
}

InlineAdvisor *makeAdvisor(Module &M, FunctionAnalysisManager &FAM, InlineParams Params,
                           InlineContext Context) {
  using Phase = ThinOrFullLTOPhase;
  const Settings &Given = settings();
  bool AtLink = is_contained({Phase::ThinLTOPostLink, Phase::FullLTOPostLink}, Context.LTOPhase);
  bool SparesLto = Given.LibraryOnly && Context.LTOPhase != Phase::None;
  if (Given.Guarded && (SparesLto || (!AtLink && isLeftAlone(M, Given))))
    return new DefaultInlineAdvisor(M, FAM, Params, Context);

  auto Started = std::make_unique<Run>(M, Given, AtLink);
  if (!AtLink && Context.LTOPhase != Phase::None) {
    Started->Calls.markForLink();
    // ThinLTO's cache knows the bitcode and not the plugin, so a new policy must change the former.
    if (EsSettingsSize)
      M.getOrInsertNamedMetadata("es.inliner")
          ->addOperand(MDNode::get(M.getContext(), MDString::get(M.getContext(), EsDigest)));
  }
  // The small inliner that runs ahead of profile instrumentation never asks a model.
  if (Given.Net.Layers.empty() || Context.Pass == InlinePass::EarlyInliner)
    return new NamesAdvisor(std::move(Started), FAM, Params, Context);
  setGrowthLimit(Given.Net.GrowthLimit);
  return new NetworkAdvisor(std::move(Started), *Analyses, Params, Context);
}

void registerCallbacks(PassBuilder &Builder) {
  Builder.registerAnalysisRegistrationCallback([](ModuleAnalysisManager &MAM) {
    Analyses = &MAM;
    MAM.registerPass([] { return CountLibrary(); });
    MAM.registerPass([] { return PluginInlineAdvisorAnalysis(makeAdvisor); });
  });
  Builder.registerPipelineStartEPCallback([](ModulePassManager &Passes, OptimizationLevel Level) {
    ForSpeed = Level == OptimizationLevel::O3;
    Passes.addPass(RequireAnalysisPass<CountLibrary, Module>());
  });
}

// Under another LLVM none of its C++ interface is safe to call, so this keeps to C.
void requireOwnVersion() {
  using GetVersion = void (*)(unsigned *, unsigned *, unsigned *);
  unsigned Major = LLVM_VERSION_MAJOR, Minor = LLVM_VERSION_MINOR, Patch = 0;
  if (auto Get = reinterpret_cast<GetVersion>(dlsym(RTLD_DEFAULT, "LLVMGetVersion")))
    Get(&Major, &Minor, &Patch);
  if (Major == LLVM_VERSION_MAJOR && Minor == LLVM_VERSION_MINOR)
    return;
  std::fprintf(stderr,
               "es-inliner: this plugin was built for LLVM " LLVM_VERSION_STRING
               " and is loaded by LLVM %u.%u.%u. Run es_export again with --clang_path naming your "
               "build's clang, and link with the lld of that version.\n",
               Major, Minor, Patch);
  std::_Exit(1);
}

} // namespace
} // namespace es

extern "C" __attribute__((visibility("default"))) llvm::PassPluginLibraryInfo
llvmGetPassPluginInfo() {
  es::requireOwnVersion();
  llvm::PassPluginLibraryInfo Info{};
  Info.APIVersion = LLVM_PLUGIN_API_VERSION;
  Info.PluginName = "es-inliner";
  Info.PluginVersion = LLVM_VERSION_STRING;
  Info.RegisterPassBuilderCallbacks = es::registerCallbacks;
  return Info;
}
