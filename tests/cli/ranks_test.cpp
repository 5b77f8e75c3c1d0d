// Training under mpirun, on this machine's shared memory and loopback alone.
#include <gtest/gtest.h>

#include <chrono>
#include <thread>

#include "formats/safetensors.h"
#include "model/config_json.h"
#include "support/messages.h"
#include "support/metrics.h"
#include "support/program.h"
#include "support/small_model.h"

namespace propane::cli {
namespace {

using namespace std::chrono_literals;
using test::mentions;

constexpr const char* kTrain =
    "train --model small.json --data story.txt --device cpu --precision fp32 --threads 1 "
    "--seq-len 16 --lr 0.01 --steps 6 --eval-every 3 ";

class Alone : public testing::Test {
 protected:
  Alone() {
    std::string text, rows;
    for (int i = 0; i < 40; ++i) {
      text += fmt::format("line {} of the story\n", i * i);
      rows += fmt::format(R"({{"text": "{}{}"}})", i * 37, i % 2 == 0 ? "!" : " is a longer row");
      rows += '\n';
    }
    scratch_.write("story.txt", text);
    scratch_.write("rows.jsonl", rows);
    model::Config config = test::small_config();
    config.init_std = 0.2F;
    scratch_.write("small.json", model::print_config(config));
  }

  test::Exit run(const std::string& flags, const std::string& environment = "") {
    const std::string line = environment + PROPANE_PROGRAM " " + kTrain + flags;
    return test::Process(scratch_.path(), line, {.program = "env"}).wait();
  }

  test::Scratch scratch_;
};

TEST_F(Alone, OnlySeveralRanksNeedMpi) {
  const std::string without = "PROPANE_MPI_MODULE=absent.so ";
  EXPECT_EQ(run("--out a", without).status, 0);
  EXPECT_EQ(run("--out b", without + "OMPI_COMM_WORLD_SIZE=1 ").status, 0);
  const std::pair<std::string, const char*> cases[] = {
      {without, "started as 2 ranks, but this propane was built without MPI"},
      {"PROPANE_MPI_MODULE=story.txt ", "started as 2 ranks, but MPI cannot be loaded"}};
  for (const auto& [environment, words] : cases) {
    const test::Exit exit = run("--out c", environment + "OMPI_COMM_WORLD_SIZE=2 ");
    EXPECT_EQ(exit.status, 2);
    EXPECT_TRUE(mentions(exit.err, words));
    EXPECT_FALSE(exists(scratch_ / "c"));
  }
}

TEST_F(Alone, RefusesCopiesThatMpiCannotJoin) {
  for (const char* copies : {"SLURM_STEP_NUM_TASKS=2 ", "WORLD_SIZE=2 LOCAL_RANK=0 "}) {
    const test::Exit exit = run("--out a", copies);
    EXPECT_EQ(exit.status, 2);
    EXPECT_TRUE(mentions(exit.err, "2 processes with no MPI between them; start it with mpirun"));
    EXPECT_FALSE(exists(scratch_ / "a"));
  }
  // One task of a larger allocation needs no MPI.
  const char* one = "PROPANE_MPI_MODULE=no.so SLURM_NTASKS=2 SLURM_STEP_NUM_TASKS=1 PMIX_RANK=0 ";
  EXPECT_EQ(run("--out a", one).status, 0);
}

class Ranks : public Alone {
 protected:
  void SetUp() override {
    const std::filesystem::path program = PROPANE_PROGRAM;
    if (!exists(program.parent_path() / "propane-mpi.so") ||
        test::Process(scratch_.path(), "--version", {.program = "mpirun"}).wait().status != 0) {
      GTEST_SKIP() << "needs Open MPI";
    }
    // Each rank leaves its process id. The others get flags of their own, and cannot see --out.
    scratch_.write("rank.sh", R"(echo $$ >pid$OMPI_COMM_WORLD_RANK
      [ $OMPI_COMM_WORLD_RANK = 0 ] || set -- "$@" --out story.txt/nowhere $OTHERS
      exec "$@")");
  }

  test::Process start(const std::string& flags, const std::string& others = "", int ranks = 2) {
    setenv("OTHERS", others.c_str(), 1);
    return {
        scratch_.path(),
        fmt::format(
            "OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,vader OMPI_MCA_osc=sm OMPI_MCA_mtl=^ofi,psm,psm2 "
            "OMPI_MCA_btl_vader_single_copy_mechanism=none "
            "OMPI_MCA_oob_tcp_if_include=127.0.0.0/8 OMPI_MCA_plm=isolated "
            "OMPI_MCA_odls_base_sigkill_timeout=0 HWLOC_COMPONENTS=-gl,-opencl "
            "ASAN_OPTIONS=detect_leaks=0 "  // Open MPI frees little.
            "mpirun --allow-run-as-root --oversubscribe --bind-to none --timeout 120 "
            "-np {} sh rank.sh {} {}{}",
            ranks, PROPANE_PROGRAM, kTrain, flags),
        {.program = "env"}};
  }

  test::Exit finish(test::Process&& job, int status = 0) {
    test::Exit exit = job.wait();
    EXPECT_EQ(exit.status, status) << exit.err;
    EXPECT_FALSE(mentions(exit.err, "drifted"));
    return exit;
  }

  void wait_for(test::Process& job, const char* file) {
    while (job.running() && !exists(scratch_ / file)) std::this_thread::sleep_for(1ms);
  }

  void signal_rank_one(int signal) { kill(std::stoi(test::read(scratch_ / "pid1")), signal); }

  // One process with `flags` must log what the run in "many" has.
  void expect_as_one_process(const std::string& flags) {
    ASSERT_EQ(run(flags + " --out one --overwrite").status, 0);
    const std::vector<Json> want = test::read_metrics(scratch_ / "one");
    const std::vector<Json> got = test::read_metrics(scratch_ / "many");
    ASSERT_EQ(got.size(), want.size());
    for (size_t i = 0; i < want.size(); ++i) {
      for (const char* key : {"loss", "val_loss", "grad_norm"}) {
        if (want[i][key].is_absent()) continue;
        EXPECT_NEAR(got[i][key].number(), want[i][key].number(), 1e-3)
            << flags << ": " << key << " of step " << i + 1;
      }
    }
  }
};

TEST_F(Ranks, RunOutOfPatienceTogether) {
  scratch_.write("held.txt", "THE STONE LIES; ITS FINE TO STORE THIS FOR HER\n");
  const std::string flags = "--val-data held.txt --steps 60 --patience 2 ";
  EXPECT_TRUE(mentions(finish(start(flags + "--batch-size 2 --out many")).err, "ended the run"));
  expect_as_one_process(flags + "--batch-size 4");
  EXPECT_TRUE(exists(scratch_ / "many/best/model.safetensors"));
}

// Slurm's srun sets no variable of Open MPI's.
TEST_F(Ranks, JoinUnderAnyPmixLauncher) {
  for (const char* slurm : {"SLURM_STEP_NUM_TASKS=2", ""}) {
    scratch_.write("rank.sh", fmt::format(R"(unset OMPI_COMM_WORLD_SIZE; {} exec "$@")", slurm));
    finish(start("--batch-size 2 --out many --overwrite"));
    expect_as_one_process("--batch-size 4");
  }
}

TEST_F(Ranks, GiveTheLossesOfOneProcess) {
  const test::Exit exit = finish(start("--batch-size 2 --out many --json --sample-every 3"));
  EXPECT_EQ(Json::parse(exit.out, "rank 0's output alone", "")["steps"].integer(), 6);
  EXPECT_TRUE(mentions(exit.err, "2 ranks"));
  EXPECT_EQ(exit.err.find("step 6/6"), exit.err.rfind("step 6/6"));
  expect_as_one_process("--batch-size 4");
}

TEST_F(Ranks, WeighUnevenRowsByTheirTargets) {
  run("--out base --steps 1");
  for (const std::string lora : {"--lora-rank 0", "--lora-rank 3"}) {
    const std::string flags = lora + " --model base --data rows.jsonl --no-shuffle ";
    finish(start(flags + "--batch-size 1 --accum 3 --out many --overwrite"));
    expect_as_one_process(flags + "--batch-size 6");
  }
}

TEST_F(Ranks, AnOverflowOnOneIsAnOverflowOnAll) {
  const std::string mild = R"({"text": "ab"})", wild = R"({"text": "xyxxxxxxxxxxxxxxx"})";
  const auto flags = [&](const std::string& rows, double scale) {
    scratch_.write("pair.jsonl", rows);
    return fmt::format(
        "--device emu --data pair.jsonl --no-shuffle --val-fraction 0 --batch-size 1 --steps 3 "
        "--lr 0.001 --save-every 1 --overwrite --loss-scale {} ",
        scale);
  };
  const auto first_step = [&](const char* out) { return test::read_metrics(scratch_ / out).at(0); };
  // The highest scale that rank 0's row can take is too high for rank 1's.
  double scale = 0x1p20;
  for (;; scale /= 2) {
    run(flags(mild, scale) + "--out mild");
    if (first_step("mild")["overflows"].integer() == 0) break;
  }
  finish(start(flags(mild + wild, scale) + "--out many"));
  EXPECT_GT(first_step("many")["overflows"].integer(), 0);
  expect_as_one_process(flags(mild + wild, first_step("many")["loss_scale"].number()) +
                        "--accum 2");
}

TEST_F(Ranks, AKilledRankEndsTheJobAndOtherRanksResumeIt) {
  const std::string flags = "--schedule constant --lr 0.0001 --val-fraction 0 ";
  test::Process job = start(flags + "--batch-size 3 --out many --steps 1000000000 --save-every 4");
  wait_for(job, "many/model.safetensors");
  signal_rank_one(SIGKILL);
  EXPECT_NE(job.wait().status, 0);

  const std::string rest =
      fmt::format("{}--steps {} ", flags, test::read_metrics(scratch_ / "many").size() + 3);
  EXPECT_TRUE(
      mentions(finish(start(rest + "--batch-size 2 --out many --resume", "", 3)).err, "resuming"));
  expect_as_one_process(rest + "--batch-size 6");
}

TEST_F(Ranks, ASignalToAnyRankSavesTheRun) {
  test::Process job = start("--out many --steps 1000000000 --save-every 0 --accum 2 --json");
  wait_for(job, "many/propane-run.json");
  while (job.running() && file_size(scratch_ / "many/metrics.jsonl") == 0) {
    std::this_thread::sleep_for(1ms);
  }
  signal_rank_one(SIGTERM);
  const int64_t step = Json::parse(finish(std::move(job), 130).out, "", "")["steps"].integer();
  EXPECT_TRUE(exists(scratch_ / fmt::format("many/checkpoint/step-{:08}.ckpt", step)));
}

TEST_F(Ranks, BadInputOnAnyRankEndsAllAndWritesNothing) {
  const std::pair<const char*, std::vector<const char*>> cases[] = {
      {"--lr 0.5 --data rows.jsonl --model tiny",
       {"--lr is 0.5 there and 0.01 on rank 0", "--data is", "hidden_size is 128 there"}},
      {"--device emu", {R"(--device is "emu" there and "cpu" on rank 0)"}},
      {"--precision int16", {R"(--precision is "int16" there and "fp32" on rank 0)"}},
      {"--data absent.txt", {"error: rank 1: absent.txt: does not exist"}},
  };
  for (const auto& [others, phrases] : cases) {
    const std::string said = finish(start("--out many", others), 2).err;
    for (const char* words : phrases) EXPECT_TRUE(mentions(said, words));
    EXPECT_EQ(said.find("error: "), said.rfind("error: "));
    EXPECT_FALSE(exists(scratch_ / "many"));
  }
}

TEST_F(Ranks, AFailedSaveEndsAll) {
  test::Process job = start("--out many --steps 1000000000 --save-every 2");
  wait_for(job, "many/model.safetensors");
  rename(scratch_ / "many/checkpoint", scratch_ / "moved");
  EXPECT_TRUE(mentions(finish(std::move(job), 2).err, "many/checkpoint"));
}

TEST_F(Ranks, AFailureWithinAnotherRanksPassSavesTheStepBefore) {
  model::Config config = test::small_config();
  config.tied = false;
  scratch_.write("small.json", model::print_config(config));
  run("--out base --steps 1");
  // Only the first byte of 'é' is beyond fp16, and only rank 1 meets it, in step 2.
  std::string file = test::read(scratch_ / "base/model.safetensors");
  const formats::Safetensors parsed(std::as_bytes(std::span(file)), "");
  const Bytes table = parsed.tensors().at("model.embed_tokens.weight").data;
  const std::string row = test::raw(std::vector<float>(config.dim, 1e9F));
  file.replace(reinterpret_cast<const char*>(table.data()) - file.data() + 0xC3 * row.size(),
               row.size(), row);
  scratch_.write("base/model.safetensors", file);
  // The first row is long enough to be all that the fp16 check reads.
  scratch_.write("four.jsonl",
                 R"({"text": "abcdefghijklmnopq"}{"text": "cd"}{"text": "ef"}{"text": "ég"})");

  const test::Exit exit = finish(start("--model base --data four.jsonl --device emu --no-shuffle "
                                       "--val-fraction 0 --batch-size 1 --out many"),
                                 2);
  EXPECT_TRUE(mentions(exit.err, "rank 1: the model's activations are too large"));
  EXPECT_TRUE(exists(scratch_ / "many/checkpoint/step-00000001.ckpt"));
}

}  // namespace
}  // namespace propane::cli
