//! A call's request to its server, from its sending until the reply, a question for the caller, or its cancellation.

use std::{pin::pin, sync::Arc};

use capmesh_platform::error::Reason;
use capmesh_proto::supervisor::v1::{Progress, TimedOut, invoke_response::Event};
use futures::{FutureExt, future::BoxFuture};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep_until, timeout},
};

use crate::{
    call::{Call, GRACE, PROGRESS_QUEUE, RESERVED_EVENTS},
    child::Handle,
    mcp::{
        Connection, Era, Fault, Params, Reply, Request,
        questions::{Listener, Question},
        task::{self, Task},
    },
    paused::Asked,
    pool::Lease,
    spec::Spec,
};

pub struct Exchange {
    pub request: Request,
    /// The task that the server has made of it, and the wait for that one's result.
    task: Option<Task>,
    following: Option<BoxFuture<'static, Reply>>,
    pub inbox: Inbox,
}

/// What the server sends for a call ahead of its reply.
pub struct Inbox {
    progress: Option<(mpsc::Sender<Progress>, mpsc::Receiver<Progress>)>,
    questions: Option<(Arc<Listener>, mpsc::Receiver<Question>)>,
    /// From the first question on.
    pub asked: Option<Box<Asked>>,
}

impl Inbox {
    fn progress_sink(&self) -> Option<mpsc::Sender<Progress>> {
        self.progress.as_ref().map(|(sink, _)| sink.clone())
    }

    fn listener(&self) -> Option<Arc<Listener>> {
        self.questions.as_ref().map(|(listener, _)| listener.clone())
    }

    pub fn set_paused(&self, is_paused: bool) {
        self.questions.iter().for_each(|(listener, _)| listener.set_paused(is_paused));
    }

    pub fn gave_roots(&self) -> bool {
        self.asked.as_ref().is_some_and(|asked| asked.gave_roots)
    }

    fn has_open_questions(&self) -> bool {
        self.asked.as_ref().is_some_and(|asked| !asked.is_answered())
    }
}

impl Exchange {
    /// Cancels a request that the server may have. True if the child must end, since it may still be at work.
    pub async fn cancel(&mut self, handle: &Handle, spec: &Spec, why: &str) -> bool {
        self.following = None;
        match &self.task {
            Some(task) => self.request = task.cancel(),
            None => self.request.cancel(why),
        }
        // Only now, or the tool would go on as if its questions had been declined.
        (self.inbox.questions, self.inbox.asked) = (None, None);
        if handle.remote && self.task.is_none() {
            return false;
        }
        let answered = timeout(GRACE, self.request.reply()).await.is_ok();
        // Even a child that has answered may still be at work, and its next op would pass for another call's.
        !handle.remote && (!answered || spec.one_call_at_a_time())
    }
}

impl Call {
    /// `resumed` is the id of the task of 2026-07-28 whose questions the call answers.
    pub fn send(&self, lease: &Lease, call_token: Option<&str>, resumed: Option<&str>) -> Exchange {
        let connection = &lease.child.handle.connection;
        // A newer server puts its questions in a result.
        let abilities = self.client_capabilities.as_ref().filter(|_| lease.child.agreed.era == Era::Initialize);
        let progress = self.progress.then(|| mpsc::channel(PROGRESS_QUEUE));
        let questions = abilities.and_then(|abilities| Listener::new(abilities, &self.context));
        let inbox = Inbox { progress, questions, asked: None };
        let (task, update) = resumed.map(|id| Task::resumed(connection, id, self.input_responses.as_deref())).unzip();
        let request = update.unwrap_or_else(|| self.request(connection, &inbox, call_token, self.as_task));
        Exchange { request, task, following: None, inbox }
    }

    fn request(&self, connection: &Arc<Connection>, inbox: &Inbox, token: Option<&str>, as_task: bool) -> Request {
        let params = Params { listener: inbox.listener(), ..self.params(token, as_task) };
        connection.request("tools/call", params, inbox.progress_sink())
    }

    /// Gives the reply, which for a task is its result. `None` if there are questions for the caller first.
    pub async fn follow(
        &self,
        connection: &Arc<Connection>,
        Exchange { request, task, following, inbox }: &mut Exchange,
        call_token: Option<&str>,
        deadline: Instant,
    ) -> Result<Option<Reply>, Fault> {
        if let Some(result) = following {
            return Box::pin(self.attend(result, inbox, deadline)).await;
        }
        let resumed = task.take();
        let mut answer = self.attend(request.reply(), inbox, deadline).await?;
        if !self.as_task && resumed.is_none() && answer.as_ref().is_some_and(task::is_demanded) {
            *request = self.request(connection, inbox, call_token, true);
            answer = Box::pin(self.attend(request.reply(), inbox, deadline)).await?;
        }
        let Some(reply @ Reply::Result(_)) = &answer else { return Ok(answer) };
        let Some(made) = resumed.or_else(|| Task::made_by(connection, reply, self.as_task)) else { return Ok(answer) };
        request.go_on_as_task(&made.id, inbox.progress_sink(), inbox.listener());
        // A status message has no number, and a caller that streams progress counts on those.
        let messages = inbox.progress_sink().filter(|_| self.spec.background);
        let result = following.insert(made.clone().follow(self.state_of(&made.id), messages).boxed());
        *task = Some(made);
        Box::pin(self.attend(result, inbox, deadline)).await
    }

    /// Passes progress on until there is a reply or a question, or no reason to wait for either.
    async fn attend(
        &self,
        reply: impl Future<Output = Reply>,
        inbox: &mut Inbox,
        deadline: Instant,
    ) -> Result<Option<Reply>, Fault> {
        let mut reply = pin!(reply);
        loop {
            let has_open_questions = inbox.has_open_questions();
            let Inbox { progress, questions, asked } = inbox;
            tokio::select! {
                biased;
                () = sleep_until(deadline) => {
                    self.emit(Event::TimedOut(TimedOut {}));
                    return Err(Fault::new(Reason::Timeout, format!("the tool gave no answer within {:?}", self.timeout)));
                }
                fault = self.given_up(&self.stop.cancelled) => return Err(fault),
                Some(step) = async { progress.as_mut()?.1.recv().await } => if self.events.capacity() > RESERVED_EVENTS {
                    self.emit(Event::Progress(step));
                },
                reply = &mut reply => return Ok(Some(reply)),
                Some(question) = async { questions.as_mut()?.1.recv().await } => Asked::add(asked, question, &self.context),
                () = async {}, if has_open_questions => return Ok(None),
            }
        }
    }
}
