//! One process's gRPC server, whether it holds one service or all of them.

use std::sync::Arc;

use tokio::sync::watch;
use tonic::Status;
use tonic_health::ServingStatus;

use crate::{
    Lifecycle, Link, Listener, NotReady, Routes,
    error::internal,
    identity::Principal,
    keys::Keys,
    layers::{self, Door, Stack},
    load::{Limits, Load},
    neighbours::Authenticator,
    tls::Tls,
};

/// Hands out local links, takes the routes once every service is built, and serves them.
pub struct Host {
    stack: watch::Sender<Option<Stack>>,
    services: Vec<(Keys, Principal)>,
    load: Load,
    tls: Tls,
    _starting: NotReady,
    lifecycle: Lifecycle,
}

impl Host {
    /// `provider_key` is what hostdesk shows to the shipped providers, in a process that holds them.
    pub fn new(mesh_key: &Keys, provider_key: Option<&Keys>, limits: Limits, tls: Tls, lifecycle: Lifecycle) -> Self {
        // The lesser one first, in case a rotation puts one key into both lists.
        let mut services = Vec::from_iter(provider_key.map(|key| (key.clone(), Principal::Hostdesk)));
        services.push((mesh_key.clone(), Principal::Mesh));
        Self {
            stack: watch::Sender::new(None),
            services,
            load: Load::new(&limits),
            tls,
            _starting: lifecycle.not_ready(),
            lifecycle,
        }
    }

    /// For the process's [`Mesh`](crate::Mesh).
    pub fn load(&self) -> Load {
        self.load.clone()
    }

    /// A link to this process's own services. Its requests wait for [`Self::start`].
    pub fn link(&self, key: &Keys) -> Link {
        Link::local(self.stack.subscribe(), key)
    }

    /// Adds health and reflection, and starts to answer.
    ///
    /// `public` listeners close when shutdown begins; `internal` ones last until the calls in flight are done.
    pub async fn start(
        self,
        mut routes: Routes,
        authenticator: Arc<dyn Authenticator>,
        public: Vec<Listener>,
        internal: Vec<Listener>,
    ) -> Result<(), Status> {
        self.add_health(&mut routes).await;
        add_reflection(&mut routes)?;
        let stack =
            layers::stack(routes.routes(), Door { services: self.services, authenticator, load: self.load.clone() });
        self.stack.send_replace(Some(stack.clone()));
        for listener in public {
            let lifecycle = self.lifecycle.clone();
            let stop = async move { lifecycle.draining().await };
            self.lifecycle.spawn_connection(listener.serve(self.tls.clone(), self.load.clone(), stack.clone(), stop));
        }
        for listener in internal {
            let lifecycle = self.lifecycle.clone();
            let stop = async move { lifecycle.stopping().await };
            self.lifecycle.spawn_background(listener.serve(self.tls.clone(), self.load.clone(), stack.clone(), stop));
        }
        Ok(())
    }

    /// The service "" is readiness; "liveness" is SERVING as long as the process answers.
    async fn add_health(&self, routes: &mut Routes) {
        let (reporter, health) = tonic_health::server::health_reporter();
        reporter.set_service_status("", ServingStatus::NotServing).await;
        reporter.set_service_status("liveness", ServingStatus::Serving).await;
        routes.add_service(health);
        let lifecycle = self.lifecycle.clone();
        self.lifecycle.spawn_until_stopped(async move {
            lifecycle.ready().await;
            for (was_serving, now) in
                [(false, ServingStatus::Serving), (true, ServingStatus::NotServing)].into_iter().cycle()
            {
                lifecycle.serving_changed(was_serving).await;
                reporter.set_service_status("", now).await;
            }
        });
    }
}

fn add_reflection(routes: &mut Routes) -> Result<(), Status> {
    let builder = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(capmesh_proto::DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
            .register_encoded_file_descriptor_set(tonic_types::pb::FILE_DESCRIPTOR_SET)
    };
    routes.add_service(builder().build_v1().map_err(internal)?);
    routes.add_service(builder().build_v1alpha().map_err(internal)?);
    Ok(())
}
