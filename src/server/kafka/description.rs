//! A consumer group as DescribeGroups shows it, copied out on the shard that owns the group.

use bytes::Bytes;

use super::coordinator::Group;
use super::wire::fields::ResponseWriter;

#[derive(Default)]
pub struct Description {
    state: &'static str,
    protocol_type: String,
    protocol: String,
    members: Vec<MemberDescription>,
}

struct MemberDescription {
    id: String,
    instance: Option<String>,
    client_id: String,
    host: String,
    metadata: Bytes,
    assignment: Bytes,
}

impl Description {
    pub fn of(group: &Group, has_offsets: bool) -> Self {
        let (state, protocol_type, protocol) = match (group.members.is_empty(), has_offsets) {
            (true, true) => ("Empty", "consumer", ""),
            (true, false) => ("Dead", "", ""),
            (false, _) => (group.state(), &*group.protocol_type, &*group.protocol),
        };
        let members = group.members.iter().map(|member| MemberDescription {
            id: member.id.clone(),
            instance: member.instance.clone(),
            client_id: member.client_id.clone(),
            host: member.host.clone(),
            metadata: member.metadata(protocol).cloned().unwrap_or_default(),
            assignment: member.assignment.clone(),
        });
        Self {
            state,
            protocol_type: protocol_type.to_owned(),
            protocol: protocol.to_owned(),
            members: members.collect(),
        }
    }

    pub fn put(&self, out: &mut ResponseWriter) {
        out.text(self.state)
            .text(&self.protocol_type)
            .text(&self.protocol)
            .list(&self.members, |out, member| {
                out.text(&member.id)
                    .since(4, |out| out.nullable_text(member.instance.as_deref()))
                    .text(&member.client_id)
                    .text(&member.host)
                    .blob(&member.metadata)
                    .blob(&member.assignment)
            });
    }
}
