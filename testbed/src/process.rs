//! Child processes, and loopback addresses of their own so that no two tests race for a port.

use std::{
    fs::{self, File},
    net::{Ipv4Addr, TcpListener},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::{
        LazyLock, OnceLock,
        atomic::{AtomicU32, Ordering},
    },
};

use rustix::process::{Pid, Resource, Rlimit, Signal, getrlimit, kill_process, setrlimit};
use tempfile::NamedTempFile;

/// The root of the repository.
pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

pub fn tool(name: &str) -> PathBuf {
    let path = root().join(".tools/bin").join(name);
    assert!(path.exists(), "{name} is not installed: run this through ./dev, which installs it");
    path
}

/// A new address in a block of 127/8 that this process has to itself.
pub fn address() -> Ipv4Addr {
    static BLOCK: LazyLock<(u8, TcpListener)> = LazyLock::new(|| {
        let limit = getrlimit(Resource::Nofile);
        let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
        let blocks = (0..200).map(|step| 20 + ((std::process::id() + step) % 200) as u8);
        let claim = |block| Some((block, TcpListener::bind((Ipv4Addr::new(127, block, 0, 1), 19_999)).ok()?));
        blocks.into_iter().find_map(claim).expect("the testbed needs all of 127.0.0.0/8 on loopback, as Linux has it")
    });
    static NEXT: AtomicU32 = AtomicU32::new(1);
    let n = NEXT.fetch_add(1, Ordering::Relaxed);
    Ipv4Addr::new(127, BLOCK.0, (n / 250).try_into().unwrap(), (n % 250 + 1) as u8)
}

/// A command that inherits no kubeconfig, proxy, NATS address or collector.
pub fn isolated(program: impl AsRef<std::ffi::OsStr>) -> Command {
    let mut command = Command::new(program);
    command.env_clear().env("PATH", "/usr/bin:/bin").env("HOME", "/nonexistent").stdin(Stdio::null());
    command
}

static KEPT_LOGS: OnceLock<PathBuf> = OnceLock::new();

/// From now on, each process leaves its whole log in this folder.
pub fn keep_logs_in(folder: &Path) {
    fs::create_dir_all(folder).unwrap();
    KEPT_LOGS.set(folder.into()).unwrap();
}

pub struct Process {
    child: Child,
    log: NamedTempFile,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        let name = format!("{}-", Path::new(command.get_program()).file_name().unwrap().display());
        let folder = KEPT_LOGS.get().cloned().unwrap_or_else(std::env::temp_dir);
        let log = tempfile::Builder::new()
            .prefix(&name)
            .suffix(".log")
            .disable_cleanup(KEPT_LOGS.get().is_some())
            .tempfile_in(folder)
            .unwrap();
        let file = File::options().append(true).open(log.path()).unwrap();
        let child = command.stdout(file.try_clone().unwrap()).stderr(file).spawn();
        Self { child: child.unwrap_or_else(|error| panic!("cannot start {command:?}: {error}")), log }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.log.path()).unwrap()).into_owned()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn kill(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    pub async fn exit_code(&mut self) -> Option<i32> {
        super::until("the process ends", async || self.child.try_wait().unwrap()).await.code()
    }

    /// A line of its status in /proc, such as VmHWM, in bytes.
    pub fn memory(&self, field: &str) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.id())).unwrap_or_default();
        let line = status.lines().find_map(|line| line.strip_prefix(field)).unwrap_or("");
        line.split_whitespace().nth(1).and_then(|kib| kib.parse::<u64>().ok()).unwrap_or(0) * 1024
    }

    /// Waits for the process to end, and gives its peak memory in bytes. /proc forgets that at the end, so it is polled.
    pub async fn peak_memory(&mut self) -> u64 {
        let mut peak = 0;
        while !self.has_ended() {
            peak = peak.max(self.memory("VmHWM"));
            tokio::time::sleep(super::ms(2)).await;
        }
        peak
    }

    /// The CPU time of all its threads, including those that have ended.
    pub fn cpu_seconds(&self) -> f64 {
        cpu_seconds_at(self.id(), UTIME_FIELD)
    }
}

/// The CPU time of this process's children that have been waited for.
pub fn cpu_seconds_of_children() -> f64 {
    cpu_seconds_at(std::process::id(), CUTIME_FIELD)
}

/// The numbers that proc(5) gives these fields of a process's `stat`. The time in the kernel follows each.
const UTIME_FIELD: usize = 14;
const CUTIME_FIELD: usize = 16;

fn cpu_seconds_at(process: u32, field: usize) -> f64 {
    let stat = fs::read_to_string(format!("/proc/{process}/stat")).unwrap();
    // The second field is the program's name in brackets, which may have spaces.
    let ticks = stat.rsplit_once(')').unwrap().1.split_whitespace().skip(field - 3).take(2);
    ticks.map(|ticks| ticks.parse::<f64>().unwrap()).sum::<f64>() / 100.0
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<&str> = log.lines().collect();
            eprintln!("--- process {} ---\n{}", self.id(), lines[lines.len().saturating_sub(25)..].join("\n"));
        }
    }
}
