//! Makes a package of someone else's server for a tenant. Its installer runs like one of the tenant's children, and
//! reaches only the package indexes and the hosts that the server itself may reach.

use std::{
    fs::{self, File},
    io::{BufWriter, Seek},
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use anyhow::ensure;
use capmesh_manifest::{EgressRule, Trust};
use capmesh_package::Folder;
use capmesh_platform::{
    Lifecycle,
    error::{internal, invalid},
    netguard::NetGuard,
    shares::{Bounds, Shares},
};
use capmesh_proto::{common::v1::NewServer, supervisor::v1::BuildServerResponse};
use futures::{StreamExt, future::LocalBoxFuture, stream::BoxStream};
use parking_lot::Mutex;
use tokio::{
    io::AsyncRead,
    runtime::Handle,
    task::{JoinSet, spawn_blocking},
    time::{Instant, sleep_until},
};
use tokio_util::{io::ReaderStream, sync::CancellationToken};
use tonic::Status;
use url::Url;

use crate::{
    Settings,
    egress::{self, Proxy},
    folders::{Folders, remove_tree},
    sandbox::{Confined, Limits, Network, Plan, Running, Sandbox},
};

const BUILDS: Bounds = Bounds { waiting: 4, ..Bounds::per_tenant("servers that are being added", 1, 4) };
const TURN_WAIT: Duration = Duration::from_secs(60);
const BUILD_TIME: Duration = Duration::from_secs(600);
/// Twice what a package may hold, for what the installer removes again.
const FOLDER_MB: u64 = 1024;
/// Of the end of an installer's output.
const QUOTED_BYTES: usize = 2048;
const CHUNK_BYTES: usize = 1 << 20;
/// Where PyPI keeps the files that its index names.
const PYPI_FILES: &str = "files.pythonhosted.org";

/// Writes a manifest and a package into the workshop's folder, and gives the values of its secrets as a JSON object.
/// It may block.
pub type Builder = for<'a> fn(&'a Workshop, NewServer) -> LocalBoxFuture<'a, anyhow::Result<String>>;
pub type Built = BoxStream<'static, Result<BuildServerResponse, Status>>;

pub struct Workshops {
    pub settings: Settings,
    pub guard: NetGuard,
    sandbox: Result<Arc<Sandbox>, String>,
    builder: Builder,
    folders: Folders,
    lifecycle: Lifecycle,
    builds: Shares,
}

/// Where one server is built.
pub struct Workshop {
    pub shared: Arc<Workshops>,
    pub folder: PathBuf,
    tenant: String,
    egress: Vec<EgressRule>,
    deadline: Instant,
}

impl Workshops {
    pub(crate) fn new(
        (settings, guard, builder): (Settings, NetGuard, Builder),
        sandbox: Result<Arc<Sandbox>, String>,
        folders: Folders,
        lifecycle: Lifecycle,
    ) -> Arc<Self> {
        Arc::new(Self { settings, guard, sandbox, builder, folders, lifecycle, builds: Shares::new(BUILDS) })
    }

    pub(crate) async fn build(self: Arc<Self>, tenant: String, server: NewServer) -> Result<Built, Status> {
        let (turn, scratch) =
            (self.builds.wait(&tenant, TURN_WAIT).await?, self.folders.socket_dir().map_err(internal)?);
        let indexes = [&self.settings.npm_registry, &self.settings.pypi_index].into_iter().filter_map(address);
        let hosts = indexes.chain([PYPI_FILES.into()]).chain(server.egress.clone());
        let egress = hosts.filter_map(|host| EgressRule::parse(&host)).filter(|rule| !rule.tcp).collect();
        let (folder, deadline) = (scratch.path().join("server"), Instant::now() + BUILD_TIME);
        let workshop = Workshop { shared: self, folder, tenant, egress, deadline };
        let built = spawn_blocking(move || {
            let _held = (turn, scratch);
            let inside = format!("{}/", workshop.folder.display());
            let packed = workshop.pack(server);
            if let Err(error) = remove_tree(&workshop.folder) {
                tracing::warn!(%error, tenant = workshop.tenant, "cannot remove an installer's folder");
            }
            packed.map_err(|cause| invalid(format!("{cause:#}").replace(&inside, "")))
        });
        let (secrets_json, archive) = built.await.map_err(internal)??;
        let chunks = ReaderStream::with_capacity(tokio::fs::File::from_std(archive), CHUNK_BYTES)
            .map(|chunk| Ok(BuildServerResponse { chunk: chunk.map_err(internal)?.into(), ..Default::default() }));
        Ok(futures::stream::iter([Ok(BuildServerResponse { secrets_json, ..Default::default() })])
            .chain(chunks)
            .boxed())
    }
}

impl Workshop {
    /// Blocks.
    fn pack(&self, server: NewServer) -> anyhow::Result<(String, File)> {
        fs::create_dir(&self.folder)?;
        let secrets_json = Handle::current().block_on((self.shared.builder)(self, server))?;
        let mut archive = tempfile::tempfile()?;
        Folder::read(&self.folder, Trust::Owner)?.pack_with_manifest(BufWriter::new(&archive))?;
        archive.rewind()?;
        Ok((secrets_json, archive))
    }

    /// Runs one command of an installer. The error of one that fails has the end of its output.
    pub async fn run(&self, mut confined: Confined) -> anyhow::Result<()> {
        let Workshops { settings, guard, sandbox, lifecycle, .. } = &*self.shared;
        let limits =
            Limits { memory_mb: settings.max_memory_mb, processes: settings.max_processes, folder_mb: FOLDER_MB };
        let (tenant, files) = (self.tenant.clone(), vec![egress::NODE_PRELOAD]);
        let plan = Plan { network: Network::Proxied, files, limits, tenant, ..Plan::default() };
        egress::announce(&self.egress, &mut confined.env);
        let (output, closed, mut readers) = (Output::default(), CancellationToken::new(), JoinSet::new());
        let _closes = closed.clone().drop_guard();
        let attend = |running: &mut Running| {
            let refusals = output.clone();
            let report = Box::new(move |line: &str| refusals.add(format!("{line}\n").as_bytes()));
            Proxy { rules: self.egress.clone(), guard: guard.clone(), report, closed }
                .serve(std::mem::take(&mut running.listeners), Vec::new());
            if let Some((_, stdout, stderr)) = running.pipes() {
                readers.spawn(output.clone().follow(stdout));
                readers.spawn(output.clone().follow(stderr));
            }
            async {
                tokio::select! {
                    () = lifecycle.draining() => "the supervisor is stopping".to_owned(),
                    () = sleep_until(self.deadline) => format!("installing may take {}", humantime::format_duration(BUILD_TIME)),
                }
            }
        };
        let status = sandbox.clone().map_err(anyhow::Error::msg)?.confine(confined, plan, attend).await?;
        readers.join_all().await;
        ensure!(status.success(), "the installer failed ({status}); its output ends:\n{}", output.text());
        Ok(())
    }
}

/// As an egress rule spells it.
fn address(url: &Url) -> Option<String> {
    Some(format!("{}:{}", url.host_str()?, url.port_or_known_default()?))
}

/// The end of what a command has written.
#[derive(Clone, Default)]
struct Output(Arc<Mutex<Vec<u8>>>);

impl Output {
    fn add(&self, bytes: &[u8]) {
        let mut kept = self.0.lock();
        kept.extend(bytes);
        let excess = kept.len().saturating_sub(QUOTED_BYTES);
        kept.drain(..excess);
    }

    async fn follow(self, pipe: impl AsyncRead + Unpin) {
        let (mut chunks, mut pace) = (ReaderStream::new(pipe), crate::logs::Pace::default());
        while let Some(Ok(chunk)) = chunks.next().await {
            self.add(&chunk);
            pace.after(chunk.len()).await;
        }
    }

    fn text(&self) -> String {
        String::from_utf8_lossy(&self.0.lock()).trim().replace(|c: char| c.is_control() && c != '\n', " ")
    }
}
