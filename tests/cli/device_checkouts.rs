//! A device's checkout and its proof.

use std::path::Path;

use duse::memory::Location;
use duse::night::checkout::device::redirect::Redirect;
use duse::night::checkout::device::{Device, DeviceCheckout, remove_leftovers};
use duse::night::checkout::{Checkout, Edit};

use crate::common::{Folder, Ran};

/// Makes a file that is too large to be copied.
const LARGE: &str = "large() { mkdir -p $(dirname $1); head -c 2000000 /dev/zero > $1; }";

struct Lab {
    folder: Folder,
    user: Checkout,
}

impl Lab {
    /// A repository with a baseline. `setup` runs before the first commit, and `ROOT` in the trainer
    /// and the command stands for the repository's absolute path.
    fn new(command: &str, trainer: &str, setup: &str) -> Self {
        let folder = Folder::new();
        let absolute = |text: &str| text.replace("ROOT", folder.path.to_str().unwrap());
        folder.set("train.sh", &absolute(trainer));
        folder.set("cfg.sh", "V=2");
        let init = format!("duse init --command '{}' --budget 60", absolute(command));
        let commit = "git add -A; git commit -qm start; duse try -m baseline";
        folder.sh(&format!("set -e; {LARGE}; git init -q; {setup}\n{init}; {commit}")).exits(0);
        assert_eq!(folder.last_record()["status"], "keep", "{}", folder.last_record());
        Self { user: Checkout::open(&Location::near(&folder.path)).unwrap(), folder }
    }

    fn shell(trainer: &str, setup: &str) -> Self {
        Self::new("sh train.sh", &format!("set -e; {trainer}; echo val_bpb: $V"), setup)
    }

    fn device(&self) -> Device {
        Device::with_checkout(&self.user, Some("0".to_owned()), 0).unwrap()
    }

    /// A night of one experiment, whose edit a script makes.
    fn night(&self, devices: &str, edit: &str) -> Ran {
        self.folder.install("agent", edit);
        self.folder.run(&format!("loop --agent agent --max 1 --retries 0 --devices {devices}"))
    }

    #[track_caller]
    fn refuses(&self, words: &str) {
        self.night("0,1", "touch ~/asked").exits(1).says(words);
        assert!(!self.folder.has("../asked"));
        assert_eq!(self.folder.sh("git worktree list").stdout.lines().count(), 1);
    }

    /// The result of an edit in a device's checkout.
    #[track_caller]
    fn value_after(&self, edit: &str) -> f64 {
        self.night("0,1", edit).exits(0);
        self.folder.last_record()["val_bpb"].as_f64().unwrap()
    }

    #[track_caller]
    fn in_checkout(&self, device: &Device, script: &str) -> String {
        self.folder
            .sh(&format!("set -ex; cd {}; {script}", device.folder.display()))
            .exits(0)
            .stdout
    }

    /// Every file of the user's, with a hash of its content.
    fn files(&self) -> String {
        let find = r"find . ../beside \( -name .git -o -name .duse -o -name '*.json' -o -name '*.tsv' \) -prune -o -type f -exec cksum {} +";
        self.folder.sh(&format!("{find} | sort")).stdout
    }
}

fn own(device: &Device) -> &DeviceCheckout {
    device.own.as_ref().unwrap()
}

#[test]
fn a_checkout_sees_the_inputs_and_shares_no_output() {
    let trainer = ". ./cfg.sh; . ./local.sh; . ./sub/lib.sh; . ./mine.sh; test $MINE = 1
        cat data/big.bin data/small pkg/_ext.so outside/a ../beside/a checkpoints/pretrained.pt .env > /dev/null
        [ -e download ] || { mkdir download; head -c 2000000 /dev/zero > download/model.bin; }
        for file in out/weights model.pt state.bin checkpoints/last.pt scratch/a; do
            { echo $V; head -c 2000000 /dev/zero; } > $file; done; V=$(head -n 1 out/weights)";
    let setup = "printf 'data/\\n*.so\\n*.pt\\n*.bin\\nout/\\nscratch\\n.env\\nlocal.sh\\n' > .gitignore
        mkdir out ../beside ../scratch; ln -s ../scratch scratch; ln -s ../beside outside
        large data/big.bin; large pkg/_ext.so; large checkpoints/pretrained.pt; large checkpoints/old.pt
        touch data/small pkg/a.py ../beside/a .env local.sh
        git init -q sub; (cd sub; touch lib.sh; git add .; git commit -qm lib)
        echo MINE=0 > mine.sh; git add mine.sh; git update-index --skip-worktree mine.sh; echo MINE=1 > mine.sh";
    let lab = Lab::shell(trainer, setup);
    lab.folder.sh("duse try --repeat && duse try --repeat").exits(0);
    let before = lab.files();
    let fresh = "test -z \"$(ls out)\"; test -L data/big.bin; test -L download/model.bin
        ls checkpoints; git status --porcelain -uno; duse --json show 1 > /dev/null";
    assert_eq!(lab.in_checkout(&lab.device(), fresh), "pretrained.pt\n");
    let edit =
        "echo 'V=3; trap \"head -qn 1 model.pt state.bin scratch/a > ~/written\" EXIT' > cfg.sh";
    assert_eq!(lab.value_after(edit), 3.0);
    assert_eq!(lab.folder.read("../written"), "3\n3\n3\n");
    assert_eq!(lab.folder.sh("head -n 1 ../scratch/a").stdout, "2\n");
    assert_eq!(lab.files(), before);
}

#[test]
fn a_reset_follows_the_user_and_never_a_link() {
    let setup = "mkdir -p data/many ../beside; seq 600 | (cd data/many; xargs touch); large big.bin
        echo kept > data/many/a; printf 'data\\n*.bin\\nlocal*\\n' > .gitignore; touch local.gone";
    let lab = Lab::shell(". ./cfg.sh", setup);
    let device = lab.device();
    let (own, head) = (own(&device), lab.user.repository.head().unwrap());
    let commit = "test -L data/many; test -L big.bin; rm data/many big.bin; mkdir data/many
        echo new | tee data/many/a > big.bin; git add -f data big.bin; git commit -qm more; git rev-parse HEAD";
    let commit = lab.in_checkout(&device, commit).trim().to_owned();
    lab.folder.sh("echo 1 > local.new; rm local.gone; echo '# mine' >> duse.toml").exits(0);
    let before = lab.files();

    own.reset(&head).unwrap();
    lab.in_checkout(
        &device,
        "test -L big.bin; grep kept data/many/a; grep mine duse.toml; test ! -e local.gone",
    );
    own.reset(&commit).unwrap();
    assert_eq!(
        lab.in_checkout(&device, "cat data/many/a big.bin data/many/7 local.new"),
        "new\nnew\n1\n"
    );
    own.reset(&head).unwrap();
    let edit = Edit::of_paths(&lab.user.repository, &head, &commit, vec!["data/many/a".to_owned()]);
    // Git may refuse it or replace the link. Only the user's files matter here.
    let _ = edit.unwrap().place(&own.checkout);
    lab.in_checkout(
        &device,
        "mkdir .cache runs; touch .cache/a runs/a model.pt ../stray; echo 2 > local.new; rm .git",
    );
    own.reset(&head).unwrap();
    let left = "test -L data/many; cat local.new; ls -d .cache/a runs model.pt ../stray 2> /dev/null || true";
    assert_eq!(lab.in_checkout(&device, left), "1\n.cache/a\n");
    assert_eq!(lab.files(), before);
}

#[test]
fn leftovers_go_and_the_users_worktrees_stay() {
    let lab = Lab::shell(". ./cfg.sh", "large big.bin; echo big.bin > .gitignore");
    lab.folder
        .sh("git worktree add -q ../other; git worktree add -q ../away; mv ../away ../moved")
        .exits(0);
    let list = || lab.folder.sh("git worktree list").stdout;
    let before = (list(), lab.files());
    for _ in 0..2 {
        std::mem::forget(lab.device());
        assert_eq!(list().lines().count(), 4);
    }
    remove_leftovers(&lab.user);
    assert_eq!((list(), lab.files()), before);
    assert!(!lab.folder.has(".git/duse-devices"));
}

#[test]
fn a_file_that_turns_out_to_be_written_is_shared_no_more() {
    let trainer = ". ./cfg.sh; [ -d .git ] || echo $V >> table.bin";
    let lab = Lab::shell(trainer, "large table.bin; echo table.bin > .gitignore");
    assert_eq!(lab.value_after("echo V=3 > cfg.sh"), 3.0);
    assert!(!lab.folder.read("table.bin").contains('3'));
}

#[test]
fn the_command_and_links_are_pointed_at_the_checkout() {
    let setup = "mkdir env; ln -s $PWD/cfg.sh env/lib; echo env > .gitignore; touch env/data
        echo \"cd $PWD; sh train.sh\" > submit.sbatch";
    let trainer =
        "# As in ROOT/cfg.sh\n. env/lib; A=$V; . $CFG; cat ROOT/env/data; echo val_bpb: $((A + V))";
    let lab = Lab::new("cd ROOT && CFG=ROOT/cfg.sh sh ROOT/train.sh", trainer, setup);
    assert_eq!(lab.value_after("echo V=3 > cfg.sh"), 6.0);

    let (redirect, root) = (Redirect::new(&lab.user, Path::new("/own")), lab.folder.path.display());
    lab.folder.sh("ln -s work ../alias").exits(0);
    let same = format!("{root}-2:/x{root}:{root}/.git/a:{root}/experiments.json");
    let path =
        format!("{root}/src:{root}:{}:{same}", lab.folder.path.with_file_name("alias").display());
    assert_eq!(redirect.variable("PYTHONPATH", &path), format!("/own/src:/own:/own:{same}"));
}

#[test]
fn code_that_names_the_users_folder_is_refused() {
    for (trainer, setup, words) in [
        (". ROOT/cfg.sh", "", "train.sh, line 1 has the absolute path"),
        (
            ". $(cat .venv/path)/cfg.sh",
            "mkdir .venv; pwd > .venv/path; echo .venv > .gitignore",
            ".venv/path, line 1",
        ),
        (". ./train", "echo \". $PWD/cfg.sh\" > train; chmod +x train", "train, line 1"),
        (". ./link.sh", "ln -s $PWD/cfg.sh link.sh", "the link link.sh"),
        (
            ". ./cfg.sh; echo $V > ROOT/out/v; V=$(cat ROOT/out/v)",
            "mkdir out; echo out > .gitignore",
            "the same output",
        ),
        (". ./cfg.sh; true || uv sync", "", "installs the project"),
    ] {
        Lab::shell(trainer, setup).refuses(words);
    }
}

#[test]
fn a_trainer_that_runs_an_installed_copy_is_refused() {
    let lab = Lab::new("sh ../copy.sh", "echo val_bpb: 2", "cp train.sh ../copy.sh");
    lab.refuses("with that spoilt, `sh ../copy.sh` still gave 2");
}

#[test]
fn a_trainer_that_reads_part_of_the_users_code_is_refused() {
    Lab::shell(". $(cat ../site)/cfg.sh", "pwd > ../site").refuses("read cfg.sh from your folder");
}

#[test]
fn an_editor_that_reads_the_users_code_is_not_the_trainer() {
    let editor =
        "[ -d .git ] || [ $DUSE_ID != proof-0 ] || ! mkdir ~/opened || cat $(cat ../editor)/cfg.sh";
    let lab = Lab::shell(&format!(". ./cfg.sh; {editor}"), "pwd > ../editor");
    assert_eq!(lab.value_after("echo V=3 > cfg.sh"), 3.0);
    assert!(lab.folder.has("../opened"));
}

#[test]
fn a_tool_may_look_for_a_package_in_the_folders_above() {
    let search =
        "(while [ $PWD != / ]; do cat pyproject.toml || true; cd ..; done) > /dev/null 2>&1";
    let trainer = format!(". ./cfg.sh; {search}; V=$((V + ${{UV_NO_SYNC:-0}}))");
    let lab = Lab::shell(&trainer, "touch pyproject.toml; mkdir .venv");
    assert_eq!(lab.value_after("echo >> cfg.sh"), 3.0);
}

#[test]
fn a_device_that_gives_no_result_or_is_listed_twice_is_named() {
    let lab = Lab::shell(". ./cfg.sh; [ \"$CUDA_VISIBLE_DEVICES\" != 1 ]", "");
    lab.refuses("no result on device 1");
    lab.night("0,1,0", "").exits(2).says("0 is listed twice");
    lab.night("0,", "").exits(2).says("--devices");
}

/// A venv that finds `by_path` through a `.pth` file and `by_finder` through a finder, as the two
/// kinds of editable install do, and that has a sitecustomize of its own.
const EDITABLE: &str = r#"python3 -m venv --without-pip .venv; printf '.venv\n__pycache__\n' > .gitignore
site=$(echo .venv/lib/*/site-packages); seq 600 | (cd $site; xargs touch); mkdir -p src/by_path by_finder_source
echo 'V = 1' | tee src/by_path/__init__.py by_finder_source/part.py; touch by_finder_source/__init__.py
printf "$PWD/src\nimport finder\n" > $site/lab.pth
cat > $site/finder.py <<END
import importlib.util, sys
class Finder:
    def find_spec(name, path=None, target=None):
        if name == "by_finder":
            return importlib.util.spec_from_file_location(name, "$PWD/by_finder_source/__init__.py")
sys.meta_path.append(Finder)
END
echo 'SCALE = 1' > src/sitecustomize.py
cat > train.py <<END
import by_path, by_finder.part, sitecustomize
print("val_bpb:", (by_path.V + by_finder.part.V) * sitecustomize.SCALE)
END"#;

#[test]
fn an_editable_install_imports_the_checkouts_code() {
    let lab = Lab::new(
        "PYTHONPATH=${PYTHONPATH:+$PYTHONPATH:}ROOT/src .venv/bin/python train.py",
        "",
        EDITABLE,
    );
    let edit = "echo 'V = 3' > src/by_path/__init__.py; echo 'SCALE = 2' > src/sitecustomize.py
        echo 'from .new import V' > by_finder_source/part.py; echo 'V = 4' > by_finder_source/new.py";
    assert_eq!(lab.value_after(edit), 14.0);

    let reads = "echo \"import os; open(os.path.realpath('.venv') + '/../train.py')\" >> train.py";
    lab.night("0,1", reads).exits(1).says("unfinished").says("read train.py from your folder");
}

#[test]
fn a_python_that_ignores_the_redirection_is_refused() {
    Lab::new(
        "env -u PYTHONPATH .venv/bin/python train.py",
        "",
        &EDITABLE.replace(" * sitecustomize.SCALE", ""),
    )
    .refuses("read by_finder_source/__init__.py, by_finder_source/part.py");
}
