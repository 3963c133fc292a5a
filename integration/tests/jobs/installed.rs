//! `./install`, and the wrappers and files that it puts under a prefix.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use ringbell_integration::{Job, Link, Outcome, launcher, mpi_library};
use tempfile::TempDir;

/// Something for each shell, linker and pattern on the way to trip over.
const AWKWARD: &str = "it's a \"prefix\", $HOME `pwd` \\ * & #1";
const SUM_OF_THREE: &str = "3 ranks of ringbell sum to 3";

/// A folder in which this build is installed under `$PREFIX`, whose commands are first on the PATH.
struct Site {
    folder: TempDir,
    prefix: &'static str,
}

impl Site {
    fn new(prefix: &'static str) -> Self {
        let site = Self { folder: TempDir::new().unwrap(), prefix };
        let build = site.folder.path().join("built");
        fs::create_dir(&build).unwrap();
        symlink(launcher(), build.join("ringbell")).unwrap();
        symlink(mpi_library(), build.join("libmpi_abi.so")).unwrap();
        site.run(r#""$CHECKOUT/install" --from built --prefix "$PREFIX""#);
        site
    }

    fn shell(&self) -> Job {
        let checkout = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
        let job = Link::Shm.job(1).without_launcher().seconds(300);
        job.env("CHECKOUT", checkout)
            .env("SOURCE", checkout.join("integration/cmake/sum.c"))
            .env("SITE", self.folder.path())
            .env("PREFIX", self.folder.path().join(self.prefix))
            // Cargo's own would hide a missing run-time path.
            .under(r#"cd "$SITE" && unset LD_LIBRARY_PATH && PATH=$PREFIX/bin:$PATH exec "$@""#)
    }

    #[track_caller]
    fn run(&self, script: &str) -> Outcome {
        self.shell().run_script(&format!("set -e\n{script}"))
    }

    #[track_caller]
    fn refuses(&self, script: &str, status: i32, message: &str) {
        self.shell().fails_with(status).run_script(script).assert_stderr(message);
    }
}

#[test]
fn the_wrappers_build_and_run_a_program_under_an_awkward_prefix() {
    let site = Site::new(AWKWARD);
    let built =
        site.run(r#"mpicc -Werror -c "$SOURCE"; mpicc sum.o -o sum; ./sum; mpiexec -n 3 ./sum"#);
    built.assert_stdout("1 ranks of ringbell").assert_stdout(SUM_OF_THREE);
    for line in [
        r#"$(mpicc -show "$SOURCE" -o sum)"#,
        r#"cc $(mpicc --showme:compile) \"\$SOURCE\" $(mpicc -showme:link) -o sum"#,
        r#"$(mpicc -compile-info -c "$SOURCE") && $(mpicc -link_info sum.o -o sum)"#,
    ] {
        site.run(&format!("rm -f sum sum.o; eval \"{line}\"; ./sum")).assert_stdout("1 ranks of");
    }
}

#[test]
fn the_compiler_gets_the_library_only_when_it_links() {
    let site = Site::new("prefix");
    let words = |command: &str| {
        let outcome =
            site.run(&format!("MPICC_COMPILER='echo C' MPICXX_COMPILER='echo X' {command}"));
        outcome.last_line().to_owned()
    };
    for command in ["mpicc -v", "mpicc --version", "mpicc -E a.c", "mpicc -c a.c", "mpicc -MM a.c"]
    {
        assert!(words(command).starts_with("C -I") && !words(command).contains("-l"), "{command}");
    }
    for (command, compiler) in [("mpicc -MD a.c", "C"), ("mpicxx a.o", "X"), ("mpic++ -", "X")] {
        let line = words(command);
        assert!(line.starts_with(compiler) && line.ends_with("-lmpi_abi"), "{line}");
    }
    site.refuses("MPICC_COMPILER=nocc mpicc a.c", 127, "cannot find the compiler 'nocc'");
    site.refuses("MPICC_COMPILER=mpicc mpicc a.c", 2, "is this wrapper");
}

#[test]
fn mpiexec_takes_the_usual_options_and_refuses_the_others() {
    let site = Site::new("prefix");
    site.run(
        r#"mpirun --oversubscribe --allow-run-as-root --bind-to=none -np 2 -x 'A=$a b' -x HOME \
            -genv B '*' -wdir built sh -c 'echo "$PMI_RANK|$A|$B|${PWD##*/}|$1"' sh -n"#,
    )
    .assert_stdout("1|$a b|*|built|-n");
    site.refuses("mpiexec -n 2 --mca btl self true", 2, "no option --mca: it configures Open MPI");
}

#[test]
fn a_program_loads_our_library_though_its_own_rpath_holds_another() {
    Site::new("prefix")
        .run(
            r#"mkdir other
            echo 'int other;' | cc -shared -x c - -o other/libmpi_abi.so.1
            mpicc "$SOURCE" -Wl,-rpath,"$SITE/other"
            ./a.out"#,
        )
        .assert_stdout("1 ranks of ringbell");
}

#[test]
fn a_staged_installation_names_only_its_final_place() {
    let site = Site::new("prefix");
    site.run(
        r#"DESTDIR=$SITE/stage "$CHECKOUT/install" --from built --prefix "$SITE/final"
        test ! -e final
        mv "stage$SITE/final" final
        grep -Fx "prefix=$SITE/final" final/lib/pkgconfig/ringbell.pc
        "$CHECKOUT/install" --uninstall --prefix prefix
        test -z "$(find prefix ! -type d)"
        final/bin/mpicc "$SOURCE"
        test "$(name=mine final/bin/mpiexec -n 1 -x ranks=9 sh -c 'echo $name $ranks')" = 'mine 9'
        final/bin/mpiexec -n3 a.out"#,
    )
    .assert_stdout(SUM_OF_THREE);
}

#[test]
fn a_tilde_in_the_prefix_is_the_home_folder() {
    Site::new("prefix").run(
        r#"for prefix in '~' '~/below'; do
            HOME=$SITE/home "$CHECKOUT/install" --from built --prefix="$prefix"
        done
        test -x home/bin/mpicc -a -x home/below/bin/mpicc"#,
    );
}

#[test]
fn it_replaces_itself_but_no_other_mpi() {
    let site = Site::new("prefix");
    let install = r#""$CHECKOUT/install" --from built --prefix prefix"#;
    site.run(&format!("{install}; echo theirs >prefix/include/mpi.h"));
    site.refuses(install, 1, "mpi.h belongs to another MPI");
    site.refuses(&format!("{install} --uninstall"), 1, "mpi.h belongs to another MPI");
    site.run("cat prefix/include/mpi.h").assert_stdout("theirs");
}

#[test]
#[ignore = "long: needs CMake, pkg-config and a C++ compiler; `.ci/run packages` runs it"]
fn cmake_and_pkg_config_find_it() {
    // CMake itself cannot take quotes in a wrapper's answer.
    let site = Site::new("a prefix");
    site.run(
        r#"cmake -S "$CHECKOUT/integration/cmake" -B build
        cmake --build build
        ctest --test-dir build --output-on-failure"#,
    )
    .assert_stdout("0 tests failed out of 2");
    for site in [site, Site::new("a prefix, with a comma")] {
        site.run(
            r#"export PKG_CONFIG_PATH="$PREFIX/lib/pkgconfig"
            eval "cc \"\$SOURCE\" $(pkg-config --cflags --libs ringbell) -o sum"
            ./sum
            pkg-config --modversion ringbell"#,
        )
        .assert_stdout("1 ranks of ringbell")
        .assert_stdout(env!("CARGO_PKG_VERSION"));
    }
}
